"""A turn: one user message, the options that came with it, and its budgets."""

from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict, cast
from zoneinfo import ZoneInfo

import tzlocal
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from toolrig.graph.session.config import AgentConfig
from toolrig.graph.session.output import FINAL_ANSWER
from toolrig.graph.session.usage import Usage
from toolrig.graph.state import Paused
from toolrig.tools.calls import META, meta, turn_start
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.limiters import SharedSemaphore
from toolrig.tools.pipeline.scope import ENCLOSING
from toolrig.tools.pipeline.scope.budget import Budget
from toolrig.tools.pipeline.scope.hooks import Naming
from toolrig.tools.threads.session import Session
from toolrig.tools.threads.turns import turn_scope
from toolrig.tools.util.serialise import digest

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class TurnOptions(TypedDict, total=False):
    """Stored on the user's message, so that a resumed run keeps them. None of them can widen what a run may do."""

    date: str
    tools: list[str]
    tool_choice: str
    parallel_tool_calls: bool
    output: dict[str, Any]


def today(timezone: str | None) -> str:
    now = datetime.now(ZoneInfo(timezone) if timezone else tzlocal.get_localzone())
    return f"{now:%Y-%m-%d} ({_DAYS[now.weekday()]}), {now.tzinfo}, UTC{now.isoformat()[-6:]}"


def turn_options(agent: AgentConfig, timezone: str | None = None, **given: Any) -> TurnOptions:
    """Those given, and otherwise the agent's."""
    return {"date": today(timezone or agent.timezone), **_options(agent, **given)}


def _options(agent: AgentConfig, **given: Any) -> TurnOptions:
    defaults = {name: getattr(agent, name) for name in ("tool_choice", "parallel_tool_calls", "output")}
    options = {name: value for name, value in (*defaults.items(), *given.items()) if value is not None}
    if (output := options.pop("output", str)) is not str:
        options["output"] = agent.outputs.schema(output)
    return cast(TurnOptions, options)


class Turn:
    """The latest user message that the thread has accepted, as one invocation works on it.

    Attributes:
        system_prompt: The program's, for this user and context.
        steps: The model's replies that count against `max_steps`.
    """

    system_prompt: str | SystemMessage | None = None

    def __init__(
        self, agent: AgentConfig, session: Session, messages: list[BaseMessage], paused: Paused | None, context: Any
    ) -> None:
        self.agent, self.session, self.memo = agent, session, session.memo
        accepted = self.memo.get("turn")
        start = next((i for i in reversed(range(len(messages))) if messages[i].id == accepted), turn_start(messages))
        stored = cast(TurnOptions, meta(messages[start]) if start >= 0 else {})
        self.options = options = _options(agent) if session.place.visit else stored  # other nodes read the same message
        used = Usage().add(messages[self.memo.get("counted_from", 0) :], paused)
        enclosing, self.steps = ENCLOSING.get(), used.steps
        outer = enclosing.spent if enclosing else None
        if outer and outer.limits_cost:
            agent.check_prices()
        scope = turn_scope(session, messages, start, context)
        timeouts = agent.approval_timeout, enclosing.batch.scope.approval_timeout if enclosing else None
        typed = (
            {FINAL_ANSWER: agent.outputs.tool(options["output"], scope.tools.language)} if "output" in options else {}
        )
        self.scope = replace(
            scope,
            tools=replace(scope.tools, allowed=set(options["tools"]) if "tools" in options else None, extra=typed),
            slots=SharedSemaphore(1) if options.get("parallel_tool_calls") is False else scope.slots,
            budget=Budget(agent.max_cost, agent.max_tokens, outer, used.cost, (used.input_tokens, used.output_tokens)),
            approval_timeout=min(filter(None, timeouts), default=None),
            checks_figures=agent.check_figures,
        )

    async def read_instructions(self) -> None:
        given = self.agent.system_prompt
        if isinstance(given, Naming) and not isinstance(
            given := await given(**self.scope.facts), str | SystemMessage | None
        ):
            raise ConfigError(f"The system_prompt function must return text or a SystemMessage, not {given!r:.80}.")
        if given:
            self.system_prompt = given
            self.scope = replace(self.scope, instructions=given if isinstance(given, str) else str(given.text))

    def spent_budget(self) -> str | None:
        """The name of a budget that is used up, if any."""
        if self.steps >= self.agent.max_steps:
            return "max_steps"
        budget = self.scope.budget
        return "max_tokens" if budget.tokens_are_spent else "max_cost" if budget.cost_is_spent else None

    def seal(self, reply: AIMessage, key: str | int) -> str:
        """Proof that the model sent these calls here. A server's client can write messages, but lacks the secret."""
        calls = [(call["id"], call["name"], call["args"]) for call in reply.tool_calls]
        return digest(self.memo["key"], reply.id, key, calls, meta(reply).get("faults"))


async def stamped(agent: AgentConfig, session: Session, message: BaseMessage) -> BaseMessage:
    """A user's message with its options, which one that came through the graph lacks."""
    if "date" in meta(message):
        return message
    options = await session.store.run(turn_options, agent)
    notes = {"date": options["date"]} if session.place.visit else options
    return message.model_copy(update={"response_metadata": {**message.response_metadata, META: notes}})
