"""The authorise stage: must a person be asked, and what did they say?"""

from typing import Any

from toolrig.tools.decisions import DOUBTS, Decision, show_arguments
from toolrig.tools.definition.hooks import call_hook
from toolrig.tools.definition.policy import Preview
from toolrig.tools.errors import (
    ToolError,
    ToolExecutionError,
    ToolSkippedError,
)
from toolrig.tools.pipeline.concerns import Concern, concern_about
from toolrig.tools.pipeline.flow import DONE, GO, CallRun, Next, Replay, Wait
from toolrig.tools.pipeline.hooks import before_call
from toolrig.tools.pipeline.overtaking import refuse_twin
from toolrig.tools.pipeline.pauses import until_answered
from toolrig.tools.pipeline.provenance import vouch_for
from toolrig.tools.pipeline.questions import draft, put, rejection, seek_decision, wait_for
from toolrig.tools.pipeline.scope.ledger import Review
from toolrig.tools.pipeline.validate import check
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.store.approvals import Question
from toolrig.tools.util.serialise import digest, jsonable, to_json


async def authorise(run: CallRun) -> Next:
    scope, result, is_plan = run.scope, run.result, run.entry.handler.is_plan
    if scope.dry_run:
        result.view = result.value = result.preview = (await _preview(run)).text
        return DONE
    if not (run.entry.is_write or run.started or any(run.entry.asking) or scope.questions or run.earlier.waiting):
        return GO  # a plain read
    if run.batch.outermost.scope.deferred:
        refuse_twin(run)
    run.review = Review(run.started) if run.started else scope.ledger.review(run.entry, run.checked)
    if run.review.earlier and run.review.result:
        return Replay(run.review.earlier, own=False)
    if run.is_declined and is_plan:
        return GO
    failed = run.earlier.stopping(run.entry.name)
    if failed and run.entry.is_write and not run.started and not _is_up_to_a_person(run):
        raise ToolSkippedError(run.say("skipped_after", tool=failed))
    if question := await _question(run, await concern_about(run)):
        if question.decision is None:
            return wait_for(run, question.pending)
        await _apply(run, question, question.decision)
    if run.refusal:
        run.notes.append(run.say("may_have_happened"))
        raise run.refusal
    # A plan goes on, so that its steps may ask their questions.
    return Wait(result) if run.earlier.waiting and not is_plan else until_answered(run)


def _is_up_to_a_person(run: CallRun) -> bool:
    """Whether a person has decided the call, or has been shown it and no code could decide in their place."""
    question = run.scope.questions.about(run.call)
    return question is not None and (question.decision is not None or not run.scope.deciders)


async def _question(run: CallRun, concern: Concern | None) -> Question | None:
    """The question that this call needs answered, asked if it is new, or None if it needs none."""
    scope, attempt = run.scope, run.scope.ledger.attempts(run.call)
    question = scope.questions.about(run.call)
    if question and not _still_fits(run, question, concern, attempt):
        if question.attempt == attempt:
            concern = concern or Concern(question.pending.reason, question.pending.message)
        await scope.questions.forget([question])
        question = None
    is_new = question is None
    if question is None and concern:
        # A tool's preview describes a change that is yet to come, which one that was started may not be.
        preview = Preview(show_arguments(run.checked.args)) if run.started else await _preview(run)
        question = draft(run, run.call.slot, *concern, preview)
        # If an earlier call will change what this one's preview shows, its question comes later.
        if not (run.earlier.waiting and preview.binds and any(one.binds == preview.binds for one in scope.questions)):
            await put(run, question)
    if question:
        await seek_decision(run, question, is_new)
    return question


def _still_fits(run: CallRun, question: Question, concern: Concern | None, attempt: int) -> bool:
    pending, entry = question.pending, run.entry
    if digest(pending.tool, pending.args, question.attempt) != digest(entry.name, jsonable(run.checked.args), attempt):
        return False
    if question.decision and question.decision.type == "reject":
        return True
    if concern and concern.reason in DOUBTS and pending.reason not in DOUBTS:
        return False
    return (question.version, pending.approvers) == (entry.version, entry.policy.approvers)


async def _preview(run: CallRun) -> Preview:
    scope, entry, checked = run.scope, run.entry, run.checked
    shown: Any = None
    if entry.policy.preview:
        try:
            shown = await call_hook("preview", entry, checked.values, user=scope.user, context=scope.context)
        except ToolError:
            raise
        except Exception as error:  # nobody can approve what they cannot see
            raise ToolExecutionError(f"The call did not run, because its preview failed: {error!r}") from error
    if shown is None:
        names = entry.handler.parameters["properties"].keys() - checked.args.keys()
        defaults = {name: one for name, one in checked.values.items() if name in names and one is not None}
        return Preview(scope.redact(show_arguments({**checked.args, **defaults})))
    if not isinstance(shown, Preview):
        shown = Preview(shown if isinstance(shown, str) else to_json(shown, indent=True))
    return Preview(visible(scope.redact(shown.text)), shown.binds)


async def _apply(run: CallRun, question: Question, decision: Decision) -> None:
    """Take the arguments that a person gave in place of the call's, if any. Raises if it must not run."""
    run.question = question
    if decision.type == "reject":
        raise rejection(run, question, "not_repeated" if run.started else "rejected")
    if run.earlier.waiting:
        return
    if question.binds and (await _preview(run)).binds != question.binds:
        raise ToolExecutionError(
            "What the person approved has changed since its preview, so nothing was done.",
            hint="Read it again, then send a new call.",
        )
    if decision.args is not None:
        run.checked = await check(run.scope, run.entry, decision.args)
        run.result.args = run.checked.args
        if "before_call" in run.scope.hooks:  # they may refuse an edit, but what a person wrote is not changed
            await before_call(run, run.checked.args)
        run.notes.append(run.say("edited", args=to_json(run.checked.args)[:2000]))
    await vouch_for(run)
