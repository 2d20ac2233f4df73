"""Putting a question about a call, and waiting for its answer."""

import logging
import secrets
import time
from typing import Any

from toolrig.tools.decisions import DOUBTS, Decision, Pending, Reason
from toolrig.tools.definition.policy import Preview
from toolrig.tools.errors import DecisionError, StoreError, ToolApprovalError, ToolRejectedError
from toolrig.tools.pipeline.decide import decide, may_decide
from toolrig.tools.pipeline.flow import CallRun, Wait
from toolrig.tools.pipeline.hooks import tell
from toolrig.tools.pipeline.scope import Decider, Scope
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.store.approvals import Question
from toolrig.tools.util.concurrency import call_either
from toolrig.tools.util.serialise import jsonable

logger = logging.getLogger("toolrig")


def draft(run: CallRun, slot: str, reason: Reason, message: str, preview: Preview, **asked: Any) -> Question:
    """`asked` has the `value` or the `choices` of a tool's own question. A doubt never expires: time settles none."""
    scope, entry, now = run.scope, run.entry, time.time()
    pending = Pending(
        id=secrets.token_hex(8),
        thread=scope.questions.thread,
        tool=entry.name,
        args=jsonable(run.checked.args),
        reason=reason,
        message=visible(scope.redact(message)),
        preview=preview.text,
        approvers=entry.policy.approvers,
        created=now,
        expires=now + scope.approval_timeout if scope.approval_timeout and reason not in DOUBTS else None,
        **asked,
    )
    return Question(
        pending=pending,
        reply=run.call.reply,
        slot=slot,
        attempt=scope.ledger.attempts(run.call),
        version=entry.version,
        binds=preview.binds,
        asker=scope.thread if scope.via else "",
        via=tuple(name for name, _ in scope.via),
        origin=scope.via[0][1].slot if scope.via else "",
    )


async def put(run: CallRun, question: Question) -> None:
    """Open the question, unless the call is one that can ask nobody."""
    if run.call.origin not in ("code", "early"):
        run.scope.audit(
            "question", run.entry, run.checked.args, outcome=question.pending.reason, version=question.version
        )
        await run.scope.questions.add(question)


async def seek_decision(run: CallRun, question: Question, is_new: bool) -> None:
    """Let code decide an open question. Hooks hear of a new one that is left to a person."""
    scope = run.scope
    if scope.questions.at(question.reply, question.slot) is question:
        for decider in [] if run.earlier.waiting else scope.deciders:
            if question.decision is None:
                await _ask_code(scope, decider, question.pending)
        if is_new and question.decision is None and scope.questions.can_wait:
            await tell(scope, "on_pending", pending=question.pending.model_copy(deep=True))


def wait_for(run: CallRun, pending: Pending) -> Wait:
    """Leave the call waiting, or refuse it if nobody could come back to it."""
    run.result.pending, run.result.preview = pending, pending.preview
    if run.call.origin == "code" or not run.scope.questions.can_wait:
        who = f" by a user with the permission {pending.approvers}" if pending.approvers else ""
        needs = "an answer" if pending.reason == "question" else "approval"
        raise ToolApprovalError(f"The call needs {needs}{who}, and there is nobody to ask. {pending.message}")
    return Wait(run.result)


def rejection(run: CallRun, question: Question, key: str) -> ToolRejectedError:
    message = question.decision and question.decision.message
    said = run.say("they_said", message=message) if message else ""
    return ToolRejectedError(run.say(question.ending or key) + said)


async def _ask_code(scope: Scope, decider: Decider, pending: Pending) -> None:
    if (pending.reason in (*DOUBTS, "question") and not decider.is_person) or not may_decide(pending, scope.user, True):
        return
    try:
        answer = await call_either(decider.function, pending)
        if isinstance(answer, bool):
            answer = pending.approve() if answer else pending.reject()
        if answer is not None:
            if not isinstance(answer, Decision) or answer.id != pending.id:
                raise DecisionError(f"It returned {answer!r:.80}, which is no decision on this call.")
            await decide(scope, [answer], scope.user, True, decider.name)
    except StoreError:
        raise
    except Exception as error:
        logger.warning("%s failed, so the call is undecided: %s", decider.name, scope.redact(repr(error)))
