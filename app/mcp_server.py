"""A registry's tools as an MCP server on stdio, with every policy in force."""

import asyncio
import base64
import contextlib
import mimetypes
import secrets
import sys
from typing import Any

from toolrig.tools.calls import Result
from toolrig.tools.decisions import Decision, Pending
from toolrig.tools.definition.context import User
from toolrig.tools.environment import extra
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.registry import Registry

with extra("mcp"):
    from mcp import MCPError, stdio_server, types
    from mcp.server import Server, ServerRequestContext

ANSWER_SECONDS = 3600


async def serve(registry: Registry, user: User | None = None) -> None:
    """Serve one client on stdin and stdout until it leaves. Its calls share a thread, and run as `user`."""
    connection = _Connection(registry, user)
    server = Server("toolrig", on_list_tools=connection.list_tools, on_call_tool=connection.call_tool)
    async with stdio_server() as (incoming, outgoing):
        # The SDK diverts the descriptor, but what Python had buffered would reach the client at exit.
        with contextlib.redirect_stdout(sys.stderr):
            await server.run(incoming, outgoing, server.create_initialization_options())


class _Call:
    """A call in progress. It can outlast a request, as a newer client answers a question by sending another."""

    def __init__(self, connection: "_Connection", name: str, args: dict[str, Any]) -> None:
        self.request = name, args
        self._questions: asyncio.Queue[tuple[Pending, asyncio.Future[object]] | None] = asyncio.Queue()
        self._answer: asyncio.Future[object] | None = None
        self.task = asyncio.create_task(
            connection.registry.acall(name, args, user=connection.user, thread=connection.thread, ask=self._ask)
        )
        self.task.add_done_callback(lambda _: self._questions.put_nowait(None))

    async def _ask(self, pending: Pending) -> Decision | None:
        answer: asyncio.Future[object] = asyncio.Future()
        self._questions.put_nowait((pending, answer))
        await asyncio.wait([answer], timeout=ANSWER_SECONDS)
        return _decision(pending, answer.result()) if answer.done() else None

    async def next_question(self) -> Pending | None:
        """What the call wants to ask, for `answer` to settle, or None once it has a result."""
        if not (question := await self._questions.get()):
            return None
        pending, self._answer = question
        return pending

    def answer(self, response: object) -> None:
        assert self._answer
        self._answer.set_result(response)


class _Connection:
    def __init__(self, registry: Registry, user: User | None) -> None:
        self.registry, self.user = registry, user
        self.thread = f"mcp-{secrets.token_hex(8)}"
        self._waiting: dict[str, _Call] = {}

    async def list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        # A long result is shortened, and names read_result as the way to the rest.
        entries = [*self.registry.scope(self.user).tools.offered(), self.registry.find("read_result")]
        return types.ListToolsResult(tools=[_describe(entry) for entry in entries if entry])

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = self._resume(params) if params.request_state else _Call(self, params.name, params.arguments or {})
        try:
            while pending := await call.next_question():
                if not _shows_forms(context.session.client_capabilities):
                    call.answer(None)
                elif context.session.can_send_request:
                    call.answer(await _elicit(context, pending))
                else:
                    return self._suspend(call, pending)
        except BaseException:
            call.task.cancel()
            raise
        return _reply(call.task.result())

    def _suspend(self, call: _Call, pending: Pending) -> types.InputRequiredResult:
        state = secrets.token_urlsafe()
        self._waiting[state] = call
        call.task.add_done_callback(lambda _: self._waiting.pop(state, None))
        form = types.ElicitRequestFormParams(message=str(pending), requested_schema=_form(pending))
        return types.InputRequiredResult(
            input_requests={"approval": types.ElicitRequest(params=form)}, request_state=state
        )

    def _resume(self, params: types.CallToolRequestParams) -> _Call:
        call = self._waiting.get(params.request_state or "")
        if call is None or call.request != (params.name, params.arguments or {}):
            raise MCPError(types.INVALID_PARAMS, "That question has expired, was answered, or was about another call.")
        del self._waiting[params.request_state or ""]
        call.answer((params.input_responses or {}).get("approval"))
        return call


def _shows_forms(capabilities: types.ClientCapabilities | None) -> bool:
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)  # naming no mode means forms


async def _elicit(context: ServerRequestContext[Any], pending: Pending) -> object:
    try:
        return await context.session.elicit_form(str(pending), _form(pending), context.request_id)
    except MCPError:
        return None


def _form(pending: Pending) -> dict[str, Any]:
    """A question's form has a field for the answer. To accept one that is left empty, or has none, is to approve."""
    return {"type": "object", "properties": {"answer": {"type": "string"}} if pending.reason == "question" else {}}


def _decision(pending: Pending, response: object) -> Decision | None:
    if not isinstance(response, types.ElicitResult):
        return None
    if response.action != "accept":
        return pending.reject()
    answer = (response.content or {}).get("answer")
    return pending.answer(answer) if answer and pending.reason == "question" else pending.approve()


def _describe(entry: RegisteredTool) -> types.Tool:
    return types.Tool(
        name=entry.alias,
        description=entry.tool.description,
        input_schema=entry.tool.parameters,
        annotations=types.ToolAnnotations(
            read_only_hint=bool(entry.policy.read_only), idempotent_hint=entry.policy.repeatable
        ),
    )


def _reply(result: Result) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    for path in result.images:
        data = base64.b64encode(path.read_bytes()).decode()
        content.append(types.ImageContent(data=data, mime_type=mimetypes.guess_type(path)[0] or "image/png"))
    return types.CallToolResult(content=content, is_error=not result.ok)
