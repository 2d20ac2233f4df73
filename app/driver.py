"""Takes a thread from a message, or from decisions, to the `Run` that comes of them."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import partial
from typing import Any

from toolrig.display.live import watch
from toolrig.events import listener_for
from toolrig.graph.builder import Graph
from toolrig.graph.checkpoint import stored_state
from toolrig.graph.invocation import Invocation
from toolrig.options import (
    Prompt,
    ResumeOptions,
    RunOptions,
    check_options,
    content_of,
    user_message,
)
from toolrig.run import Run, find_thread, stored_view
from toolrig.tools.calls import is_from_user
from toolrig.tools.decisions import Decision
from toolrig.tools.definition.context import id_of
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.scope import ENCLOSING, Listener
from toolrig.tools.threads.interrupts import parse_decision, take_decisions
from toolrig.tools.threads.places import user_of_tool
from toolrig.tools.threads.session import Place, Session, hold
from toolrig.tools.util.serialise import digest

Decisions = Iterable[Decision | Mapping[str, Any] | str]


class Driver:
    """What `Agent`'s sync, async and streaming methods share. A `listener` is given by those that stream."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.config = graph, graph.agent_config
        self.registry, self.store = self.config.registry, self.config.registry.store

    async def run(self, prompt: Prompt, output: Any, options: RunOptions, listener: Listener | None) -> Run[Any]:
        check_options(options, RunOptions)
        thread, content = options.get("thread"), content_of(prompt, options.get("attachments"))
        user = options["user"] = options.get("user") or user_of_tool(thread is not None)
        thread = secrets.token_hex(6) if thread is None else thread
        message = await self.store.run(user_message, self.config, content, output, options)
        if (request_id := options.get("request_id")) is not None:
            message.id = digest(id_of(user), str(request_id))
            said = digest(message.content)
            thread, sent = await self.store.run(self.store.threads.bind_request, message.id, thread, said)
            if sent != said:
                raise ConfigError(f"The request id {request_id} was used before, with another message.")
        async with self._holding(thread, str(message.text), options, listener, sends_message=True) as session:
            later = None if request_id is None else await self._turns_since(thread, message.id)
            if later is None:
                state = await self._go(session, {"messages": [message]}, options)
            else:  # a retry goes on with its run, but must not buy it a new budget
                is_over = later or session.stopped_by.startswith("max_")
                state = {} if is_over else await self._go(session, None, options)
        return await self._view(session, state, message.id)

    async def resume(
        self, thread: str, decisions: Decisions, output: Any, options: ResumeOptions, listener: Listener | None
    ) -> Run[Any]:
        check_options(options, ResumeOptions)
        self.config.outputs.learn(output)
        parsed = [parse_decision(one) for one in _listed(decisions)]
        record = await self.store.run(find_thread, self.store, thread)
        if not options.get("user") and (user := user_of_tool(False)) and record.owner == user.id:
            options["user"] = user
        if record.parent or record.memo.get("hosted"):
            raise ConfigError(
                f"Thread {thread} goes on only with the graph that it is a part of, on the thread "
                f"{record.parent or thread}. Nothing was decided. "
                'Invoke that graph with Command(resume={"decisions": […]}), and the user in its config.'
            )
        async with self._holding(thread, record.title, options, listener) as session:
            await take_decisions(session, session.scope, parsed)
            state = await self._go(session, None, options)
        return await self._view(session, state)

    @contextlib.asynccontextmanager
    async def _holding(
        self, thread: str, title: str, options: ResumeOptions, listener: Listener | None, sends_message: bool = False
    ) -> AsyncIterator[Session]:
        """Hold the thread. A run that nobody streams is shown in its notebook cell, if it has one."""
        with contextlib.nullcontext() if listener else watch(thread, title) as show:
            async with hold(
                self.registry,
                Place(thread, options.get("user")),
                sends_message=sends_message,
                listener=listener or (listener_for(show) if show else Listener()),
                context=options.get("context", inside.batch.scope.context if (inside := ENCLOSING.get()) else None),
                deciders=self.config.deciders,
                hooks=self.config.hooks,
            ) as session:
                yield session

    async def _turns_since(self, thread: str, message_id: str | None) -> int | None:
        """How many user messages follow this one, or None if the thread does not have it yet."""
        state = await self.store.run(stored_state, self.graph.checkpointer, thread)
        ids = [message.id for message in state["messages"] if is_from_user(message)]
        return len(ids) - 1 - ids.index(message_id) if message_id in ids else None

    async def _go(self, session: Session, input: Any, options: ResumeOptions) -> dict[str, Any]:
        return await self.graph.run(Invocation(self.config, session), input, options.get("config") or {})

    async def _view(self, session: Session, state: dict[str, Any], message_id: str | None = None) -> Run[Any]:
        state = state or await self.store.run(stored_state, self.graph.checkpointer, session.thread.name)
        view = partial(stored_view, self.store, session.thread, state, session.scope.questions.undecided())
        if session.thread.status == "stopped" or state.get("paused"):
            return await self.store.run(view, self.config.outputs, message_id)
        return view(self.config.outputs, message_id)


def _listed(decisions: object) -> Iterable[Any]:
    """A lone decision counts as a list of one, though as a model, a dict or JSON text it could be iterated."""
    if isinstance(decisions, Iterable) and not isinstance(decisions, Decision | Mapping | str):
        return decisions
    return [] if decisions is None else [decisions]
