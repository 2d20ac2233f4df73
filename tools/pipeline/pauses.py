"""Calls that stop part way: a sub-agent that waits for a person, and a tool that calls LangGraph's `interrupt()`."""

import sys
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from toolrig.tools.calls import Slot
from toolrig.tools.decisions import Query, show_arguments
from toolrig.tools.definition.policy import Preview
from toolrig.tools.errors import ToolError, ToolExecutionError
from toolrig.tools.pipeline.flow import GO, RETRY, CallRun, Next, Wait
from toolrig.tools.pipeline.questions import draft, put, rejection, seek_decision, wait_for
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.store.approvals import Question
from toolrig.tools.util.serialise import jsonable, to_json


def answers(run: CallRun) -> list[Any]:
    """What people have answered to the tool's interrupts so far."""
    return [one.decision.value if one.decision.type == "answer" else True for one in _asked(run) if one.decision]


def until_answered(run: CallRun) -> Next:
    """A tool that has asked something does not run again before it has the answer."""
    for question in _asked(run):
        if question.decision is None:
            return wait_for(run, question.pending)
        if question.decision.type == "reject":
            raise rejection(run, question, "not_answered")
    return GO


def interrupts_in(error: ToolError | None) -> list[Any]:
    """The values of the interrupts that the error stands for."""
    errors, cause = sys.modules.get("langgraph.errors"), error and error.__cause__
    return [one.value for one in cause.args[0]] if cause and errors and isinstance(cause, errors.GraphInterrupt) else []


async def ask_for_tool(run: CallRun, value: Any, is_own: bool) -> Next:
    """Put a tool's interrupt to a person. The tool then runs again from its top, so that must be safe."""
    name = run.entry.name
    if not is_own:
        raise ToolExecutionError(
            f"A graph inside {name} paused for a person, and cannot be resumed from here, so it did not finish. "
            "Make it a node of the graph, or a Toolrig agent's as_tool()."
        )
    if not run.entry.policy.repeatable:
        raise ToolExecutionError(
            f"{name} called interrupt() and did not finish. Running it again from its top could repeat "
            "an effect. Declare it read_only or idempotent, or use requires_confirmation."
        )
    await put(run, question := _draft(run, value))
    await seek_decision(run, question, is_new=True)
    if question.decision is None:
        wait_for(run, question.pending)
    waits = await pause(run)
    return RETRY if question.decision else waits


async def pause(run: CallRun) -> Wait:
    """Let go of the call's claim. The next start of the call has the same idempotency key."""
    scope, claim = run.scope, run.claim
    await scope.mark.set(run.result.source)
    run.result.cost += run.entry.policy.cost * run.result.attempts
    if claim:
        await scope.store.run(scope.store.ledger.record, claim, "paused", None)
        scope.ledger.ended(claim)
    return Wait(run.result)


def _draft(run: CallRun, value: Any) -> Question:
    redact, slot = run.scope.redact, _slot(run, len([*_asked(run)]))
    if isinstance(value, Query):
        choices = [visible(redact(" ".join(one.split()))) for one in value.choices]
        listed = "\n".join(f"{number}. {one}" for number, one in enumerate(choices, 1))
        return draft(run, slot, "question", value.question, Preview(listed), choices=choices)
    text = redact(value if isinstance(value, str) else to_json(value, indent=True))
    shown = jsonable(value) if not isinstance(value, str) and text == to_json(value, indent=True) else text
    return draft(run, slot, "question", text, Preview(show_arguments(run.checked.args)), value=shown)


def _asked(run: CallRun) -> Iterator[Question]:
    if run.scope.questions:
        found = (run.scope.questions.at(run.call.reply, _slot(run, number)) for number in count())
        yield from filter(None, takewhile(bool, found))


def _slot(run: CallRun, number: int) -> Slot:
    return Slot(run.call.slot).step(f"?{number}")
