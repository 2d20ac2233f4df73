"""`ToolNode`, and what it shares with `Middleware`: the pipeline, for a graph that is not Toolrig's."""

import contextvars
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool

from toolrig.options import check_kinds, deciders_of
from toolrig.settings import load_settings
from toolrig.tools.calls import Result
from toolrig.tools.decisions import Pending
from toolrig.tools.definition.tool import ToolLike
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.catalogue import Policies
from toolrig.tools.pipeline.meta_tools import own_tool
from toolrig.tools.pipeline.scope.hooks import Hooks
from toolrig.tools.registry import Registry
from toolrig.tools.store import Store
from toolrig.tools.threads.hosted import Request, as_update, default_store, messages_of, run_requests
from toolrig.tools.util.concurrency import run_sync

Location = str | os.PathLike[str] | Store | None


class Executor:
    """`records` reads the store: with none given, the one that the latest graph has used."""

    def __init__(
        self,
        store: Location,
        approve: Callable[[Pending], Any] | None,
        timeout: float | timedelta | None,
        hooks: Iterable[object],
    ) -> None:
        check_kinds(approve=approve)
        self.records, self._has_store = Registry(store=":memory:" if store is None else store), store is not None
        seconds = load_settings(approval_timeout=timeout).approval_timeout
        self._fields = {"deciders": deciders_of(approve), "approval_timeout": seconds, "hooks": Hooks.of(hooks)}
        if unused := sorted(point for point in Hooks.of(hooks) if point.endswith("_model")):
            raise ConfigError(f"Only an Agent asks the model itself, so here a hook cannot have {unused[0]}.")

    def store_for(self, config: RunnableConfig) -> Store:
        self.records.store = self.records.store if self._has_store else default_store(config)
        return self.records.store

    async def run(
        self, registry: Registry, state: Mapping[str, Any], requests: Sequence[Request], instructions: str = ""
    ) -> Sequence[Any]:
        store = self.store_for(requests[0].config)
        return await run_requests(registry, store, state, requests, instructions=instructions, **self._fields)


def as_mapping(state: Any, key: str = "messages") -> dict[str, Any]:
    """A graph's state, whatever its class, with its history under "messages"."""
    fields = {} if isinstance(state, list) else state if isinstance(state, Mapping) else vars(state)
    return {**fields, "messages": messages_of(state, key)}


class ToolNode(RunnableLambda[Any, Any]):
    """A node for your own `StateGraph` that runs the latest reply's calls through Toolrig's pipeline.

    A call that needs a person interrupts the graph, which must have a checkpointer. Pass a `User` as
    `configurable["user"]`.

    Args:
        tools: Toolrig tools, LangChain tools, plain functions, or lists of them such as toolkits.
        store: For the ledger, the approvals and the audit trail. By default it is in memory if the graph's
            checkpoints are, and otherwise `.toolrig/runs.db`.
        policies, approve, approval_timeout, hooks: As for `Agent`.
        messages_key: Where the state has its messages.

    Attributes:
        tools: What to bind to the model: the tools, and `read_result` for results that are shortened.
        audit, stats: As for `Agent`.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike | Iterable[ToolLike]],
        *,
        store: Location = None,
        policies: Policies | None = None,
        approve: Callable[[Pending], Any] | None = None,
        approval_timeout: float | timedelta | None = None,
        hooks: Sequence[object] = (),
        messages_key: str = "messages",
        name: str = "tools",
    ) -> None:
        super().__init__(self._run, self._arun, name)
        self._executor, self._key = Executor(store, approve, approval_timeout, hooks), messages_key
        self.registry = Registry(tools, policies=policies)
        self.audit, self.stats = self._executor.records.audit, self._executor.records.stats
        self.tools: list[BaseTool] = [*self.registry, own_tool("read_result", "en")]

    def _run(self, given: Any, config: RunnableConfig) -> Any:
        return run_sync(self._arun(given, config))

    async def _arun(self, given: Any, config: RunnableConfig) -> Any:
        state = as_mapping(given, self._key)
        reply = next((one for one in reversed(state["messages"]) if isinstance(one, AIMessage)), None)
        if reply is None or "checkpoint_ns" not in config.get("configurable", {}):
            raise ConfigError("A ToolNode runs in a graph, after a model's reply. Outside one, use Registry.run_calls.")
        answered = {getattr(one, "tool_call_id", None) for one in state["messages"][state["messages"].index(reply) :]}
        calls: list[Any] = [one for one in (*reply.tool_calls, *reply.invalid_tool_calls) if one["id"] not in answered]
        requests = [Request(call, config, contextvars.copy_context()) for call in calls]
        ends = await self._executor.run(self.registry, state, requests) if requests else []
        for end in ends:
            if not isinstance(end, Result):
                raise end
        update = as_update(ends, state, config, self._key)
        return {self._key: update} if isinstance(update, list) and not isinstance(given, list) else update
