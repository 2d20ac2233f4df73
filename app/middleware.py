"""`Middleware`: the pipeline inside LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool

from toolrig.executors import Executor, Location, as_mapping
from toolrig.tools.decisions import Pending
from toolrig.tools.environment import extra
from toolrig.tools.pipeline.catalogue import Policies
from toolrig.tools.pipeline.meta_tools import own_tool
from toolrig.tools.registry import Registry
from toolrig.tools.threads.gathering import run_together
from toolrig.tools.threads.hosted import as_update
from toolrig.tools.threads.passed import passed_replies, with_results
from toolrig.tools.threads.places import user_in
from toolrig.tools.util.concurrency import run_sync
from toolrig.tools.util.internals import Unobserved

if TYPE_CHECKING or find_spec("langchain"):
    from langchain.agents.middleware import AgentMiddleware
else:  # `from toolrig import *` must work without it
    AgentMiddleware = object
if TYPE_CHECKING:
    from langchain.agents.middleware import ModelRequest, ToolCallRequest

_REMEMBERED = 1000


class Middleware(AgentMiddleware):
    """Runs the tools of a `create_agent` through Toolrig's pipeline.

    A call that needs a person interrupts the agent, which must have a checkpointer. Pass a `User` as
    `configurable["user"]`. It may stand anywhere among other middleware.

    Args:
        store: For the ledger, the approvals and the audit trail. By default it is in memory if the agent's
            checkpoints are, and otherwise `.toolrig/runs.db`.
        policies, approve, approval_timeout, hooks: As for `Agent`.
    """

    def __init__(
        self,
        *,
        store: Location = None,
        policies: Policies | None = None,
        approve: Callable[[Pending], Any] | None = None,
        approval_timeout: float | timedelta | None = None,
        hooks: Sequence[object] = (),
    ) -> None:
        with extra("langchain"):
            import langchain  # noqa: F401
        self._executor, self._policies = Executor(store, approve, approval_timeout, hooks), policies
        self._registries: dict[tuple[int, ...], tuple[Registry, dict[str, str], Sequence[BaseTool]]] = {}
        self._instructions: dict[Any, str] = {}
        self._registry([])  # which checks the policies
        self.audit, self.stats = self._executor.records.audit, self._executor.records.stats

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        if passed_replies(request.messages):
            request = run_sync(self._mended(request, ensure_config()))
        return handler(self._offering(request))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if passed_replies(request.messages):
            request = await self._mended(request, ensure_config())
        return await handler(self._offering(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        return handler(self._through_pipeline(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(self._through_pipeline(request))

    async def _mended(self, request: ModelRequest[Any], config: RunnableConfig) -> ModelRequest[Any]:
        """The request with a result for each call that a new message has passed, or providers would refuse it."""
        store = self._executor.store_for(config)
        messages: Any = await with_results(self._executor.records, store, request.messages, config)
        return request.override(messages=messages)

    def _offering(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request without the tools that the user may not use. `read_result` is always there, so caches hold."""
        known = ensure_config().get("configurable", {})
        _remember(self._instructions, known.get("thread_id"), str(request.system_prompt or ""))
        registry, names = self._registry([one for one in request.tools if isinstance(one, BaseTool)])
        usable = {one.name for one in registry.offered(user_in(known))}
        tools = [one for one in request.tools if not isinstance(one, BaseTool) or names[one.name] in usable]
        if tools and "read_result" not in names:
            tools.append(own_tool("read_result", "en"))
        return request.override(tools=tools)

    def _through_pipeline(self, request: ToolCallRequest) -> ToolCallRequest:
        """The request with a stand-in for its tool, so that middleware further in still sees it."""
        state, config = as_mapping(request.state), request.runtime.config

        async def run(requests: Any, tools: Sequence[BaseTool]) -> Any:
            given = {one.name: one for one in (*request.runtime.tools, *tools) if not isinstance(one, _StandIn)}
            registry, names = self._registry(list(given.values()))
            named = [one._replace(call=_as_sent(one.call, registry, names)) for one in requests]
            instructions = self._instructions.get(config["configurable"].get("thread_id"), "")
            return await self._executor.run(registry, state, named, instructions)

        async def invoke(call: Any) -> Any:
            done = await run_together(self, state["messages"], call, request.tool or stand_in, config, run)
            update = as_update([done], state, config)
            return update[0].model_copy(update={"name": call["name"]}) if isinstance(update, list) else update

        stand_in = _StandIn(name=request.tool_call["name"], description="", function=invoke)
        return request.override(tool=stand_in)

    def _registry(self, tools: Sequence[BaseTool]) -> tuple[Registry, dict[str, str]]:
        """A registry of the tools, and the name that it has for each."""
        if not (found := self._registries.get(key := tuple(map(id, tools)))):
            registry = Registry(policies=self._policies)
            found = registry, {one.name: registry.register(one).name for one in tools}, tools  # which keeps the ids
            _remember(self._registries, key, found)
        return found[:2]


class _StandIn(Unobserved, BaseTool):
    """Hands the whole call to a function. The pipeline tells callbacks of the real tool."""

    function: Callable[[Any], Any]

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return run_sync(self.function(input))

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return await self.function(input)


def _as_sent(call: Any, registry: Registry, names: dict[str, str]) -> dict[str, Any]:
    """The call under the registry's name, and without what LangGraph has injected, which the pipeline does itself."""
    entry = registry.find(name := names.get(call["name"], call["name"]))
    injected = entry.handler.injected if entry else ()
    return {**call, "name": name, "args": {key: one for key, one in call["args"].items() if key not in injected}}


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    memory[key] = value
    for old in list(memory)[:-_REMEMBERED]:
        memory.pop(old, None)
