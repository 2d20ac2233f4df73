"""The graph: START → agent ⇄ tools ⇄ approval, and agent → END."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, cast

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import EmptyInputError
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, StateSnapshot, StateUpdate

from toolrig.graph.checkpoint.on_threads import usable
from toolrig.graph.checkpoint.sqlite import whole_steps
from toolrig.graph.exchange.attachments import stowed
from toolrig.graph.invocation import KEY, Invocation
from toolrig.graph.models.errors import ModelError
from toolrig.graph.nodes.agent import agent
from toolrig.graph.nodes.approval import approval
from toolrig.graph.nodes.tools import tools
from toolrig.graph.nodes.unwatched import Unwatched
from toolrig.graph.session.config import AgentConfig
from toolrig.graph.state import Input, Output, State, extended, new_id, with_ids
from toolrig.tools.definition.context import User
from toolrig.tools.errors import DecisionError, RunCancelledError, ThreadNotFoundError
from toolrig.tools.pipeline.scope import ENCLOSING
from toolrig.tools.pipeline.telemetry import span
from toolrig.tools.threads.interrupts import names_calls, take_answer
from toolrig.tools.threads.places import place_in_node, user_in, user_of_tool
from toolrig.tools.threads.session import Place, check_access, hold
from toolrig.tools.util.concurrency import iterate_sync, run_sync
from toolrig.tools.util.internals import (
    checkpointer_of,
    compiled_fields,
    is_inside_node,
    with_checkpointer,
    with_runtime,
    wrap_nodes,
)

FROM_THE_TOP: Any = {"messages": []}  # the input with which a thread goes on if no node is next


def build_graph(
    agent_config: AgentConfig, checkpointer: BaseCheckpointSaver[Any] | None, memory: BaseStore | None
) -> "Graph":
    """With no checkpointer, the graph is for a server, which supplies its own."""
    state, given, returned = (extended(one, agent_config.state_schema) for one in (State, Input, Output))
    builder: Any = StateGraph(state, input_schema=given, output_schema=returned)
    for node in (agent, tools, approval):
        builder.add_node(_stoppable(node), input_schema=state)
    builder.add_edge(START, "agent")
    compiled = builder.compile(checkpointer, name="toolrig")
    wrap_nodes(compiled, Unwatched)
    return Graph(**compiled_fields(compiled), agent_config=agent_config, served=checkpointer is None, memory=memory)


def _stoppable(node: Callable[..., Awaitable[Command[Any]]]) -> Callable[..., Awaitable[Command[Any]]]:
    """A cancelled run ends as one that has spent a budget does. But a graph around it must not go on."""

    @functools.wraps(node)
    async def run(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Command[Any]:
        session = config["configurable"][KEY].session
        try:
            with session.stop:
                return await node(state, config, runtime)
        except RunCancelledError:
            session.end("stopped", "cancelled")
            if session.place.visit:
                raise
            return Command(goto=END, update={"stop_reason": "cancelled"})

    return run


async def _resuming(invocation: Invocation, command: Command[Any], config: RunnableConfig) -> Command[Any] | None:
    """The input for a client's answer, where the thread may have moved on from the interrupt that it was shown."""
    session = invocation.session
    if not names_calls(command.resume):
        return None if session.waited else command  # the runner before it has dealt with that question
    if not (session.stopped_by and session.scope.deferred and session.scope.questions.undecided()):
        return command
    try:  # a later run has stopped short of the interrupt
        await take_answer(session, session.scope, config, command.resume)
    except DecisionError as error:
        invocation.refusal = error
    return None


class Graph(CompiledStateGraph[State, Any, Input, Output]):
    """The compiled graph. However it is used, it holds the thread, and keeps it from other users."""

    def __init__(self, *, agent_config: AgentConfig, served: bool, memory: BaseStore | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.agent_config, self.served, self.memory = agent_config, served, memory

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        is_resume = isinstance(input, Command) and not input.update and not input.goto
        own = self.agent_config
        with self._place(config or {}, input) as (place, config):
            sends_message = input is not None and not is_resume and not (place.visit and place.visit.is_resumed)
            queue = self.served or bool(place.visit)
            async with hold(
                own.registry, place, queue=queue, sends_message=sends_message, deciders=own.deciders, hooks=own.hooks
            ) as held:
                invocation = Invocation(own, held)
                if is_resume and not place.visit:
                    input = await _resuming(invocation, input, config)
                async with contextlib.aclosing(self._steps(invocation, input, config, **kwargs)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    async def run(self, invocation: Invocation, input: Any, config: RunnableConfig) -> dict[str, Any]:
        """Take a held thread as far as it goes, and return its state. With no input, it goes on."""
        session, state = invocation.session, {}
        if input is None and session.thread.status == "waiting":
            input = FROM_THE_TOP
        name, limit = session.thread.name, 4 * self.agent_config.max_steps + 10_000
        configurable = {**config.get("configurable", {}), "thread_id": name}
        config = {"recursion_limit": limit, **config, "configurable": configurable}
        attributes = {"gen_ai.agent.name": "toolrig", "gen_ai.conversation.id": name}
        with span(session.scope, "invoke_agent", "toolrig", attributes):
            async for chunk in self._steps(
                invocation, input, config, stream_mode="values", context=session.scope.context
            ):
                state = chunk
        return state

    async def _steps(self, invocation: Invocation, input: Any, config: RunnableConfig, **kwargs: Any) -> Any:
        """Stream the graph on a thread that is held, storing each step before the next."""
        session = invocation.session
        input = await stowed(session, input)
        if self.checkpointer and not session.place.visit:
            kwargs["durability"] = kwargs.get("durability") or "sync"
        try:
            if takes_up := input is None and session.stopped_by and not session.place.visit:
                stopped = await super().aget_state(config)
                input = FROM_THE_TOP if stopped.values.get("messages") and not stopped.tasks else None
            config = {**config, "configurable": {**config["configurable"], KEY: invocation}}
            if (memory := self._memory(invocation)) is not None:
                config = with_runtime(config, store=memory)
            saver = self.checkpointer if kwargs.get("durability") == "sync" else None
            async with (
                whole_steps(saver, session.scope, config) as saving,
                contextlib.aclosing(cast(Any, super().astream(input, saving, **kwargs))) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
            if takes_up and not invocation.nodes and not (ended := await super().aget_state(config)).tasks:
                reason = ended.values.get("stop_reason") or ""  # the last node had finished when its process died
                session.end("stopped" if reason else "done", reason)
        except ModelError as error:
            error.thread = session.thread.name
            session.end("stopped", "model_error")
            raise
        except EmptyInputError:
            if input is not None:
                raise
            raise ThreadNotFoundError(f"Thread {session.thread.name} has no message to go on from.") from None
        finally:
            await invocation.close()

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        supersteps = [[StateUpdate(with_ids(values), *rest) for values, *rest in step] for step in supersteps]
        registry = self.agent_config.registry
        if not (place := await registry.store.run(self._recorded, config)):
            return await super().abulk_update_state(config, supersteps)
        async with hold(registry, place, queue=self.served, sends_message=True) as session:
            updated = await super().abulk_update_state(config, supersteps)
            messages = (await super().aget_state(updated)).values.get("messages", [])
            await session.follow(messages, was_edited=not self._configurable(config).get("checkpoint_id"))
            return updated

    def get_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        self._recorded(config)
        return super().get_state(config, **kwargs)

    async def aget_state(self, config: RunnableConfig, **kwargs: Any) -> StateSnapshot:
        await self.agent_config.registry.store.run(self._recorded, config)
        return await super().aget_state(config, **kwargs)

    def get_state_history(self, config: RunnableConfig, **kwargs: Any) -> Iterator[StateSnapshot]:
        self._recorded(config)
        return super().get_state_history(config, **kwargs)

    async def aget_state_history(self, config: RunnableConfig, **kwargs: Any) -> AsyncIterator[StateSnapshot]:
        await self.agent_config.registry.store.run(self._recorded, config)
        async for snapshot in super().aget_state_history(config, **kwargs):
            yield snapshot

    def invoke(self, *args: Any, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(*args, **kwargs))

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return iterate_sync(self.astream(*args, **kwargs))

    def bulk_update_state(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return run_sync(self.abulk_update_state(*args, **kwargs))

    def _memory(self, invocation: Invocation) -> BaseStore | None:
        """The agent's own, or its caller's. With neither, tools get the store of the server or graph around it."""
        caller = invocation.delegated_by
        return getattr(caller.runtime, "store", None) if caller and self.memory is None else self.memory

    def _configurable(self, config: RunnableConfig) -> dict[str, Any]:
        return {**(self.config or {}).get("configurable", {}), **config.get("configurable", {})}

    def _recorded(self, config: RunnableConfig) -> Place | None:
        """The place of the config's thread, if it has been run. Raises if the config's user may not read it."""
        store, known = self.agent_config.registry.store, self._configurable(config)
        if not known.get("thread_id") or not (thread := store.threads.get(str(known["thread_id"]))):
            return None
        user = user_in(known)
        if self.served and not user:  # a server reads state for itself too, and checks its clients
            user = User(thread.owner) if thread.owner else None
        check_access(store, thread, user)
        return None if known.get("checkpoint_ns") else Place(thread.name, user)

    @contextlib.contextmanager
    def _place(self, config: RunnableConfig, input: Any) -> Iterator[tuple[Place, RunnableConfig]]:
        given = self._configurable(config)
        # With no thread of its own, a graph that is invoked inside another one's node belongs to that one's thread.
        around = {**config, "configurable": given} if given.get("thread_id") else ensure_config(config)
        known = {**around.get("configurable", {}), **given}
        if is_inside_node(known) and not ENCLOSING.get():
            with place_in_node({**around, "configurable": known}, input) as place:
                yield place, {**config, "configurable": with_checkpointer(given, usable(checkpointer_of(known)))}
        else:
            is_named, thread = "thread_id" in given, given.setdefault("thread_id", new_id())
            yield Place(str(thread), user_in(known) or user_of_tool(is_named)), {**config, "configurable": given}
