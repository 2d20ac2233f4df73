"""What calls share: a `Scope` for a whole run, and a `Batch` for one reply."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from toolrig.tools.calls import Call, Result, meta
from toolrig.tools.decisions import Pending
from toolrig.tools.definition.context import User, id_of
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.limiters import SharedSemaphore
from toolrig.tools.pipeline.scope.budget import Budget
from toolrig.tools.pipeline.scope.deferred import DeferredCalls
from toolrig.tools.pipeline.scope.hooks import Hooks
from toolrig.tools.pipeline.scope.ledger import LedgerView
from toolrig.tools.pipeline.scope.questions import OpenQuestions
from toolrig.tools.pipeline.scope.toolbox import Toolbox
from toolrig.tools.pipeline.scope.trail import Trail
from toolrig.tools.safety.redaction import Redactor
from toolrig.tools.store import Store


class Decider(NamedTuple):
    """Code that decides. Given a `Pending`, `function` returns a `Decision`, a bool, or None to leave it."""

    name: str
    function: Callable[[Pending], Any]
    is_person: bool = False


@dataclass(frozen=True)
class Listener:
    """Who to tell as a run goes. After `on_retry`, the text of the reply so far is void."""

    on_text: Callable[[str], None] | None = None
    on_retry: Callable[[str], None] | None = None
    on_start: Callable[[Result], None] | None = None
    on_end: Callable[[Result], None] | None = None
    on_reasoning: Callable[[str], None] | None = None
    on_progress: Callable[[Result, str], None] | None = None


@dataclass
class Mark:
    """The first untrusted tool whose text entered a thread, if any. Once set, it stays."""

    store: Store
    thread: str
    untrusted_by: str = ""

    async def set(self, source: str) -> None:
        if source and (enclosing := ENCLOSING.get()):  # what a nested tool or agent reads, its caller has read too
            enclosing.result.source = enclosing.result.source or source
        if source and not self.untrusted_by:
            self.untrusted_by = source
            if self.thread:
                await self.store.run(self.store.threads.mark_untrusted, self.thread, source)


@dataclass
class Told:
    """What the model has been told.

    Attributes:
        reads: For each read and its result, how many replies have made it, and the latest of them.
        found: The tools that `search_tools` has turned up, and that are yet to be offered.
    """

    cautions: set[str] = field(default_factory=set)
    reads: dict[int, tuple[int, str]] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scope:
    """One run for one user, or one direct call.

    Attributes:
        context: Whatever the program passed as `context=`.
        instructions: The program's system prompt.
        via: For a sub-agent, the tools and calls that lead to it, the outermost first.
        approval_timeout: The seconds after which a question expires.
        slots: Limits how many calls run at once.
        finishing: The writes that go on although the run has been stopped. Each is done once it is recorded.
    """

    store: Store
    thread: str
    tools: Toolbox
    mark: Mark
    questions: OpenQuestions
    ledger: LedgerView
    trail: Trail
    slots: SharedSemaphore
    context: Any = None
    instructions: str = ""
    deciders: Sequence[Decider] = ()
    approval_timeout: float | None = None
    deferred: DeferredCalls = field(default_factory=lambda: DeferredCalls({}))
    listener: Listener = Listener()
    hooks: Hooks = field(default_factory=Hooks)
    via: tuple[tuple[str, Call], ...] = ()
    dry_run: bool = False
    checks_figures: bool = True
    budget: Budget = field(default_factory=Budget)
    told: Told = field(default_factory=Told)
    finishing: list[Future[None]] = field(default_factory=list)

    @property
    def user(self) -> User | None:
        return self.tools.user

    @property
    def facts(self) -> dict[str, Any]:
        """What any of the program's functions may name."""
        return {"user": self.user, "context": self.context, "thread": self.thread}

    @cached_property
    def is_traced(self) -> bool:
        """Whether the program has set up OpenTelemetry. Asking it reads the environment, so a run asks seldom."""
        trace = sys.modules.get("opentelemetry.trace")
        return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

    @property
    def redact(self) -> Redactor:
        return self.trail.redact

    def as_when_sent(self, slot: str) -> "Scope":
        """The scope for a reply's call. A deferred one keeps its turn's user and tools, whoever has written since."""
        if not (call := next((one for one in self.deferred if one["slot"] == slot), None)):
            return self
        user = User(**call["requester"]) if call["requester"] else None
        user = self.user if id_of(user) == id_of(self.user) else user  # whose permissions may have changed
        return replace(self, tools=replace(self.tools, user=user, allowed=call["tools"]))

    def audit(self, event: Any, tool: RegisteredTool | str, args: Any = None, detail: str = "", **fields: Any) -> None:
        """Note an event. It reaches the store with the next ledger write, or when the trail is flushed."""
        # A plan's arguments hold its steps', and a misspelt name's were meant for some tool.
        hide = self.tools.catalogue.masks if isinstance(tool, str) or tool.handler.is_plan else tool.policy.mask
        name = tool if isinstance(tool, str) else tool.name
        self.trail.note(event, name, args, detail, hide, requester=id_of(self.user), **fields)


@dataclass(frozen=True)
class Batch:
    """The calls of one reply.

    Attributes:
        state, config, runtime: LangGraph's. Outside a conversation the state has no messages.
        steered_by: The thread's mark when the model wrote the reply. None if no model is known to have.
        declining: A new message has taken the place of a decision, so no call may start, except those that outlast it.
        kept: The slots of the calls whose questions that message leaves open.
        traces: By slot, what the calls that wait have left for later calls to be matched against.
        finished: The results so far by slot, including those from before a pause.
        may_route: A tool's `Command` may send the graph to one of its nodes.
        delegated_by: The batch that holds the call to this agent, if it is a sub-agent.
    """

    scope: Scope
    state: Mapping[str, Any] = field(default_factory=lambda: {"messages": []})
    config: RunnableConfig = field(default_factory=lambda: RunnableConfig())
    runtime: Any = None
    steered_by: str | None = None
    declining: bool = False
    kept: Collection[str] = ()
    traces: dict[str, set[str]] = field(default_factory=dict)
    finished: dict[str, Result] = field(default_factory=dict)
    may_route: bool = False
    delegated_by: "Batch | None" = None

    @property
    def messages(self) -> Sequence[BaseMessage]:
        messages: Sequence[BaseMessage] = self.state["messages"]
        return messages

    @property
    def outermost(self) -> "Batch":
        """This one or, for a sub-agent, the one in the run that its user began."""
        return self.delegated_by.outermost if self.delegated_by else self

    def cautions(self) -> list[str]:
        earlier = [caution for message in self.messages for caution in meta(message).get("cautions", ())]
        return list(dict.fromkeys([*earlier, *(one for done in [*self.finished.values()] for one in done.cautions)]))


@dataclass
class Enclosing:
    """The call whose tool is running, for Toolrig's own tools and for agents that it calls.

    Attributes:
        key: Its idempotency key.
        spent: What the agents that it runs have used.
        left_waiting: By thread, the questions of the agents that it ran by hand.
        waits, has_effects: A sub-agent sets these: it waits for a person, and it has started a write.
    """

    batch: Batch
    call: Call
    result: Result
    key: str
    spent: Budget
    left_waiting: dict[str, OpenQuestions] = field(default_factory=dict)
    waits: bool = False
    has_effects: bool = True


ENCLOSING: ContextVar[Enclosing | None] = ContextVar("enclosing", default=None)


def enclosing() -> Enclosing:
    found = ENCLOSING.get()
    assert found, "the pipeline runs every tool"
    return found
