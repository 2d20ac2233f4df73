"""Tools from MCP servers, named in the usual `mcpServers` JSON."""

import base64
import contextlib
import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolrig.tools.builtin.mcp.connection import Session
from toolrig.tools.definition.context import CallContext, ToolOutput
from toolrig.tools.definition.tool import Tool, tool_from_schema
from toolrig.tools.environment import extra
from toolrig.tools.errors import ConfigError, ToolExecutionError
from toolrig.tools.safety.untrusted import strip_invisible
from toolrig.tools.util.serialise import to_json

if TYPE_CHECKING:
    from mcp import types

# Greedier than `links.urls_in`: whatever is left off a URL here could leave unseen.
_URL = re.compile(r'https?://[^\s"]+', re.IGNORECASE)

logger = logging.getLogger("toolrig")


def mcp(config: str | os.PathLike[str] | Mapping[str, Any]) -> list[Tool]:
    """Connect to MCP servers and return their tools, each with its server's name as its namespace.

    Results are untrusted, and a tool that its server does not mark read-only asks first. A session lasts as long as
    any of its tools does.

    Args:
        config: A JSON file or a dict: `{"mcpServers": {"name": {"command": ..., "args": [...]} or {"url": ...}}}`.
    """
    with extra("mcp"):
        import mcp as _  # noqa: F401

    sessions = [Session(name, entry) for name, entry in _servers(config).items() if not entry.get("disabled")]
    listings = [session.list_tools() for session in sessions]
    try:
        return [tool for one, listing in zip(sessions, listings, strict=True) for tool in _tools(one, listing.result())]
    except BaseException:
        for session in sessions:
            session.close()
        raise


def _servers(config: str | os.PathLike[str] | Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        found = config if isinstance(config, Mapping) else json.loads(Path(config).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"The MCP configuration cannot be read: {error}") from None
    servers = found.get("mcpServers", found.get("servers", found)) if isinstance(found, Mapping) else None
    if not isinstance(servers, Mapping) or not all(isinstance(entry, Mapping) for entry in servers.values()):
        raise ConfigError('An MCP configuration looks like {"mcpServers": {"name": {"command": ...} or {"url": ...}}}.')
    return servers


def _tools(session: Session, listed: "list[types.Tool]") -> list[Tool]:
    tools = []
    for remote in listed:
        try:
            tools.append(_tool(session, remote))
        except ConfigError as error:
            logger.warning("A tool of the MCP server %s is left out. %s", session.name, error)
    return tools


def _tool(session: Session, remote: "types.Tool") -> Tool:
    async def call(_toolrig_call: CallContext, **args: Any) -> ToolOutput:  # a name that no server's parameter has
        return _output(await session.call(remote.name, args, _toolrig_call.progress))

    read_only = bool(remote.annotations and remote.annotations.read_only_hint)
    definition = {
        "name": remote.name,
        "description": strip_invisible(remote.description or remote.title or ""),
        "parameters": remote.input_schema,
    }
    return tool_from_schema(
        definition,
        call,
        category="mcp",
        namespace=session.name,
        untrusted=True,
        read_only=read_only,
        requires_confirmation=None if read_only else True,
        fetches=_urls if read_only else None,
    )


def _urls(**args: Any) -> str | None:
    """A reader may well fetch a URL that it is given. Several are joined, so that one known URL clears no others."""
    return " ".join(dict.fromkeys(_URL.findall(to_json(args)))) or None


def _output(result: "types.CallToolResult") -> ToolOutput:
    images = [base64.b64decode(block.data) for block in result.content if block.type == "image"]
    text = "\n".join(_text(block) for block in result.content if block.type != "image")
    if result.is_error:
        # The server is up, and often just refuses these arguments: this cause keeps the circuit breaker closed.
        raise ToolExecutionError(text or "The server reported a failure, and gave no reason.") from ValueError()
    data = result.structured_content
    # Servers wrap a plain value as {"result": value}, and most repeat their data as text.
    if data is None or (text and isinstance(data, dict) and data.keys() == {"result"}):
        return ToolOutput(text, images)
    with contextlib.suppress(ValueError):
        text = "" if json.loads(text) == data else text
    return ToolOutput({"text": text, "data": data} if text else data, images)


def _text(block: "types.ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"{block.name}: {block.uri}"
    if block.type == "resource":
        return getattr(block.resource, "text", f"[binary resource {block.resource.uri}, not shown]")
    return f"[{block.mime_type}, not shown]"
