"""One lasting connection to an MCP server, usable from any thread or event loop."""

import asyncio
import concurrent.futures
import math
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from toolrig.tools.builtin.shared.credentials import register_credentials
from toolrig.tools.builtin.shared.loops import on_loop
from toolrig.tools.environment import setting
from toolrig.tools.errors import ConfigError, ToolArgumentError, ToolConnectionError, ToolExecutionError
from toolrig.tools.safety.redaction import redact
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.forks import PerProcess

if TYPE_CHECKING:
    import httpx2
    from mcp import Client, types

# Long enough for npx or uvx to install a server.
START_SECONDS = 120
STOP_SECONDS = 6
MAX_PAGES = 1000

Tell = Callable[[str], None]

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def _expand(text: str) -> str:
    def value(variable: re.Match[str]) -> str:
        if (found := setting(variable[1]) or variable[2]) is None:
            raise ValueError(f"{variable[1]} is not set")
        return found

    return _VARIABLE.sub(value, text)


Text = Annotated[str, AfterValidator(_expand)]


class Entry(BaseModel):
    """A server's entry in the JSON. Keys that only other clients use are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: Text = ""
    args: list[Text] = []
    env: dict[str, Text] = {}
    cwd: Text | None = None
    url: Text = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl", "baseUrl"))
    headers: dict[str, Text] = {}
    type: str = Field("", validation_alias=AliasChoices("type", "transport"))


class _Hub:
    """Sessions have a loop of their own, as they outlive their callers' loops, and `mcp` may block the shared one."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.running: set[concurrent.futures.Future[None]] = set()
        threading.Thread(target=self.loop.run_forever, name="toolrig-mcp", daemon=True).start()

    def wait_for_servers(self) -> None:
        concurrent.futures.wait(list(self.running), STOP_SECONDS)


_hub = PerProcess(_Hub, _Hub.wait_for_servers)


class _Line:
    """One process's way to a server. It connects on first use, and again after the connection is lost."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self.loop = entry, _hub.get().loop
        self._connection: _Connection | None = None

    def connection(self) -> "_Connection":
        if self._connection is None or self._connection.closed:
            self._connection = _Connection(self._entry)
        return self._connection

    def close(self) -> None:
        self.loop.call_soon_threadsafe(lambda: self._connection.close() if self._connection else None)


class Session:
    """A server, until the last of its tools is dropped. A forked process connects anew, and starts its own program."""

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        try:
            self.name, entry = name, Entry.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ConfigError(f"MCP server {name}, {fault['loc'][0]}: {fault['msg']}.") from None
        if bool(entry.command) == bool(entry.url):
            raise ConfigError(f"MCP server {name} needs either a command or a url.")
        register_credentials([*entry.env.items(), *entry.headers.items(), *parse_qsl(urlsplit(entry.url).query)])
        self._line = PerProcess(lambda: _Line(entry), _Line.close)

    def list_tools(self) -> "concurrent.futures.Future[list[types.Tool]]":
        line = self._line.get()
        return asyncio.run_coroutine_threadsafe(self._list_tools(line), line.loop)

    async def call(self, tool: str, args: dict[str, Any], tell: Tell) -> "types.CallToolResult":
        line = self._line.peek() or await in_thread(self._line.get)
        return await on_loop(self._call(line, tool, args, tell), line.loop)

    def close(self) -> None:
        self._line.close()

    async def _list_tools(self, line: _Line) -> "list[types.Tool]":
        tools, cursor = [], None
        try:
            async with asyncio.timeout(START_SECONDS):
                client = await line.connection().client()
                if client.server_capabilities.tools is None:
                    return []
                for _ in range(MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
            raise ValueError(f"its list of tools goes on past {MAX_PAGES} pages")
        except Exception as error:
            raise ConfigError(f"MCP server {self.name} cannot be used: {_reason(error)}") from None

    async def _call(
        self, line: _Line, tool: str, args: dict[str, Any], tell: Tell, again: bool = True
    ) -> "types.CallToolResult":
        from httpx2 import ConnectError, ConnectTimeout
        from mcp import MCPError, types
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        async def report(progress: float, total: float | None, message: str | None) -> None:
            tell(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        connection = line.connection()
        try:
            client = await connection.client()
        except Exception as error:
            raise ToolConnectionError(f"MCP server {self.name} is down: {_reason(error)}", uncertain=False) from None
        try:
            return await client.call_tool(tool, args, progress_callback=report)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            connection.close()
            unsent = isinstance(error.__cause__, ConnectError | ConnectTimeout)
            unheard = unsent or isinstance(error, SessionNotFoundError)
            if unheard and again:
                return await self._call(line, tool, args, tell, again=False)
            raise ToolConnectionError(f"MCP server {self.name}: {_reason(error)}", uncertain=not unheard) from None
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise ToolArgumentError(error.message) from None
            # These codes also stand for a gateway's failure, or a garbled answer, after the tool has run.
            lost = error.code in (types.INTERNAL_ERROR, types.PARSE_ERROR, types.REQUEST_TIMEOUT)
            raise ToolExecutionError(error.message, uncertain=lost) from None


class _Connection:
    """The SDK's contexts must be entered and left by one task, so one holds them until `close`."""

    def __init__(self, entry: Entry) -> None:
        import anyio

        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._refusal = 0
        self._ready: asyncio.Future[Client] = asyncio.Future()
        held = asyncio.run_coroutine_threadsafe(self._hold(entry), asyncio.get_running_loop())
        _hub.get().running.add(held)
        held.add_done_callback(_hub.get().running.discard)

    @property
    def closed(self) -> bool:
        return self._scope.cancel_called

    def close(self) -> None:
        self._scope.cancel()

    async def client(self) -> "Client":
        return await asyncio.shield(self._ready)

    async def _hold(self, entry: Entry) -> None:
        failure: Exception = TimeoutError()
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self._ready.set_result(await self._open(entry, stack))
                    self._scope.deadline = math.inf
                    await asyncio.Future()
        except Exception as error:
            failure = error
        self.close()
        if not self._ready.done():
            self._ready.set_exception(
                ConnectionError(_reason(failure) + (f" (HTTP {self._refusal})" if self._refusal else ""))
            )
            self._ready.exception()  # its callers may have given up, and asyncio would report it as never read

    async def _open(self, entry: Entry, stack: AsyncExitStack) -> "Client":
        from mcp import Client, MCPError

        async def greet(mode: str) -> Client:
            client = Client(await self._transport(entry, stack), mode=mode, validate_tool_results=False)
            return await stack.enter_async_context(client)

        # The SDK would open with the newest protocol, at which older programs fill the terminal with errors.
        if entry.command:
            try:
                return await greet("legacy")
            except Exception as error:
                if type(_unwrapped(error)) is not MCPError:  # its subclasses are no answer from the server
                    raise
        try:
            return await greet("auto")
        except Exception:
            # The protocol's way to tell a server of the older HTTP transport: it refuses a POST to its address.
            if entry.type or self._refusal not in (400, 404, 405):
                raise
        entry = entry.model_copy(update={"type": "sse"})
        return await greet("auto")

    async def _transport(self, entry: Entry, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        if entry.command:
            command = StdioServerParameters(command=entry.command, args=entry.args, env=entry.env, cwd=entry.cwd)
            # A notebook's sys.stderr is no file that a process could write to.
            return stdio_client(command, errlog=sys.__stderr__ or sys.stderr)
        if entry.type == "sse":
            return sse_client(entry.url, entry.headers)
        # The tool's own timeout bounds each call.
        http = httpx2.AsyncClient(
            headers=entry.headers, timeout=httpx2.Timeout(30, read=None), event_hooks={"response": [self._note]}
        )
        await stack.enter_async_context(http)
        return streamable_http_client(entry.url, http_client=http, keep_open_on_network_error=True)

    async def _note(self, response: "httpx2.Response") -> None:
        """The SDK's error for a refused request leaves out the status."""
        self._refusal = response.status_code if response.is_error else 0


def _unwrapped(error: BaseException) -> BaseException:
    return _unwrapped(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reason(error: BaseException) -> str:
    error = _unwrapped(error)
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS} s"
    return redact(str(error) or type(error).__name__)
