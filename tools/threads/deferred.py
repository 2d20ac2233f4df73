"""Deferring a reply's calls that wait, so that the thread goes on, and running them once they are decided.

The model reads that such a call waits, in place of its result, and later a note with the result. Neither changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from langchain_core.messages import BaseMessage

from toolrig.prompts import prompt
from toolrig.tools.calls import Call, Result, meta
from toolrig.tools.decisions import DOUBTS
from toolrig.tools.definition.context import User
from toolrig.tools.pipeline.call import run_call
from toolrig.tools.pipeline.decide import may_decide
from toolrig.tools.pipeline.scheduler import schedule
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.store.approvals import Question
from toolrig.tools.store.threads import DeferredCall
from toolrig.tools.threads.session import Session
from toolrig.tools.util.serialise import to_json

MAX_SHOWN_ARGUMENTS = 300


def is_beyond(user: User | None, question: Question) -> bool:
    """Whether the question is one that the user's next message leaves as it is."""
    if question.ending or (question.decision is None and question.pending.reason in DOUBTS):
        return True
    return not may_decide(question.pending, user, True)


async def defer(session: Session, batch: Batch, calls: Sequence[Call]) -> dict[str, Result]:
    """Keep the calls with the thread. Returns, by slot, what stands for each one's result."""
    scope, results = batch.scope, {}
    requester, allowed = scope.user.model_dump(mode="json") if scope.user else None, scope.tools.allowed
    records = [
        DeferredCall(
            id=call.id,
            name=call.name,
            args=call.args,
            slot=call.slot,
            reply=call.reply,
            requester=requester,
            tools=None if allowed is None else list(allowed),
            traces=list(batch.traces.get(call.slot, ())),
        )
        for call in calls
    ]
    scope.deferred.keep([*scope.deferred, *records])
    scope.deferred.is_reviewed = True
    await session.save()
    for call in calls:
        reasons = {one.pending.reason for one in scope.questions.within({call.slot}) if one.decision is None}
        key = "outcome_waits" if reasons.intersection(DOUBTS) else "still_waits" if reasons else "waits_behind"
        results[call.slot] = Result(call.id, call.name, call.args, view=prompt(key, scope.tools.language), waiting=True)
    return results


async def are_due(session: Session, messages: Sequence[BaseMessage], open_reply: int | None) -> bool:
    """Whether a deferred call may be able to go on. It takes a decision, or a result that has come after all."""
    deferred = session.scope.deferred
    if not deferred or deferred.is_reviewed:
        return False
    if open_reply is not None and len(kept := deferred.before(str(messages[open_reply].id))) < len([*deferred]):
        deferred.keep(kept)  # the history is back where they were yet to be deferred
        await session.save()
    deferred.ended = {notes["late"]: _failure(notes) for notes in map(meta, messages) if "late" in notes}
    waiting = {one["slot"] for one in deferred.waiting()}
    questions = session.scope.questions.within(waiting)
    is_idle = questions and not any(one.decision or one.pending.reason in DOUBTS for one in questions)
    deferred.is_reviewed = bool(is_idle or not waiting)
    return not deferred.is_reviewed


async def run_deferred(batch: Batch) -> dict[str, Result]:
    """Take each reply's deferred calls through the pipeline again. Returns the results that came of it, by slot."""
    deferred, results = batch.scope.deferred, dict[str, Result]()
    deferred.is_reviewed = True
    for _, group in groupby(deferred.waiting(), itemgetter("reply")):
        records = list(group)
        results |= await _run_reply(replace(batch, scope=batch.scope.as_when_sent(records[0]["slot"])), records)
    return results


async def _run_reply(batch: Batch, records: list[DeferredCall]) -> dict[str, Result]:
    scope, results = batch.scope, {}
    calls = [Call(one["id"], one["name"], one["args"], one["slot"], one["reply"]) for one in records]
    ends = await schedule(scope.tools, calls, lambda call, earlier, _: run_call(batch, call, earlier))
    for record, end in zip(records, ends, strict=True):
        if isinstance(end, Result):
            results[record["slot"]] = end
            scope.deferred.ended[record["slot"]] = "" if end.ok else end.tool
        else:
            record["traces"] = list(batch.traces.get(record["slot"], ()))
    return results


def late_note(batch: Batch, slot: str, result: Result) -> BaseMessage:
    """It names the call, which may have been summarised since."""
    shown = to_json(result.args)[:MAX_SHOWN_ARGUMENTS]
    return result.to_note(prompt("late_result", batch.scope.tools.language, tool=result.tool, args=shown), slot)


def _failure(notes: dict[str, dict[str, str]]) -> str:
    return notes["call"]["name"] if "error" in notes else ""
