"""The record stage: the ledger, the audit trail and the log."""

import time
from dataclasses import replace
from functools import partial

from toolrig.tools.calls import Result
from toolrig.tools.errors import ToolExecutionError, ToolTimeoutError
from toolrig.tools.pipeline.claim import draft, take
from toolrig.tools.pipeline.execution import Execution, outcome_of
from toolrig.tools.pipeline.flow import DONE, RETRY, CallRun, Move, Replay
from toolrig.tools.pipeline.hooks import tell
from toolrig.tools.pipeline.provenance import remember
from toolrig.tools.pipeline.shape import shape_now
from toolrig.tools.pipeline.telemetry import log_result
from toolrig.tools.safety.untrusted import wrap
from toolrig.tools.store.ledger import Claim, State
from toolrig.tools.util.serialise import jsonable, to_json

NUDGE_AT = 3


async def record(run: CallRun, replay: Replay | None) -> Move:
    """Write down how the call ended. A write that somebody must look into starts over, to ask them."""
    scope = run.scope
    if scope.dry_run:
        return DONE
    if replay and not await _replay(run, *replay):
        return RETRY
    result, timed_out = run.result, bool(run.claim and run.execution and run.execution.timed_out)
    if timed_out:
        await _abandon(run)
    if not replay:
        result.cost += run.entry.policy.cost * result.attempts if result.attempts else 0.0
        _add_notes(run)
    _audit(run, result, "replay" if replay else "call")
    log_result(scope, result)
    if claim := run.claim:
        await scope.store.run(scope.store.ledger.record, claim, _state(run), result.to_record(), scope.trail.take())
        scope.ledger.ended(claim)
    if scope.questions.can_wait and run.execution and run.entry.is_write:
        in_doubt = claim and claim.state == "unknown"
        if (timed_out and not run.entry.policy.idempotent) or (run.call.needs_outcome and (timed_out or in_doubt)):
            return RETRY
    if (question := scope.questions.about(run.call)) and question.decision is None:
        await scope.questions.forget([question])
    if scope.thread and not run.batch.messages:
        await remember(run)
    if "after_call" in scope.hooks and run.call.name not in scope.tools.extra:
        await tell(scope, "after_call", result=Result.from_record(jsonable(result.to_record())))
    if scope.listener.on_end:
        scope.listener.on_end(result)
    return DONE


async def record_interruption(run: CallRun) -> None:
    if run.execution and not (run.execution.must_finish and run.execution.job):  # which gets its line when it ends
        _audit(run, replace(run.result, error=ToolExecutionError("The run was interrupted.")), "call")
    await _abandon(run)


def _state(run: CallRun) -> State:
    if (error := run.result.error) and (error.uncertain or run.call.origin == "undo"):
        return "unknown"
    return "settled" if run.inside and not run.inside.has_effects else "done"


async def _replay(run: CallRun, claim: Claim, own: bool) -> bool:
    """Give the call the claim's result. False if another runner has taken the call's place meanwhile."""
    scope, stored = run.scope, claim.result
    assert stored
    if not own and not await take(run, claim := replace(draft(run), state="done", result=stored)):
        return False
    run.result = Result.from_record({**stored, "id": run.call.id})
    if not own:
        run.result.add_note(run.say("replayed"))
    if claim.state == "late":
        await scope.store.run(scope.store.ledger.record, claim, "done", stored)
        scope.ledger.ended(claim)
    await scope.mark.set(run.result.source)
    return True


async def _abandon(run: CallRun) -> None:
    """The caller stops waiting. The claim stays this process's for as long as its job still runs."""
    scope, claim, run.claim = run.scope, run.claim, None
    if claim is None or scope.store.engine.active.get(claim.place) is not claim:
        return
    execution, result = run.execution, run.result
    late = Result(result.id, result.tool, result.args, source=result.source, started=result.started)
    late.attempts, late.cost = result.attempts, run.entry.policy.cost * (claim.attempt + result.attempts)
    if not (execution and execution.job):  # the tool never started
        await scope.store.run(scope.store.ledger.record, claim, "paused", None)
    elif execution.job.done():
        await scope.store.run(_record_late, run, claim, execution, late)
    else:
        recorded = execution.see_out(partial(_record_late, run, claim, execution, late))
        if not execution.timed_out:
            run.batch.outermost.scope.finishing.append(recorded)
    scope.ledger.ended(claim)
    if run.entry.sub_agent:
        await scope.mark.set(result.source)


def _record_late(run: CallRun, claim: Claim, execution: Execution, late: Result) -> None:
    scope, event = run.scope, "call" if execution.must_finish and not execution.timed_out else "late"
    late.duration = time.time() - late.started
    if scope.thread and not any(one.place == claim.place for one in scope.store.ledger.claims(scope.thread)):
        scope.store.ledger.record(claim, "unknown", None)  # the thread has been deleted, and nothing of it may return
        return
    if not (outcome := execution.job and outcome_of(execution.job)):
        if event == "call":
            _audit(run, replace(late, error=ToolTimeoutError("It did not finish after its run had stopped.")), event)
        # A sub-agent's own ledger knows which of its writes took effect.
        state: State = "unknown" if execution.must_finish or execution.timed_out else "paused"
        scope.store.ledger.record(claim, state, None, scope.trail.take())
        return
    shape_now(run, late, outcome)
    for note in run.notes:
        late.add_note(note)
    _audit(run, late, event)
    state = "unknown" if late.error and late.error.uncertain else "late"
    scope.store.ledger.record(claim, state, late.to_record(), scope.trail.take())


def _audit(run: CallRun, result: Result, event: str) -> None:
    entry, repaired = run.found, f"Repaired: {', '.join(result.repairs)}. " if result.repairs else ""
    run.scope.audit(
        event,
        entry or result.tool,
        result.args,
        repaired + (result.error.message if result.error else ""),
        outcome=result.error.kind if result.error else "ok",
        approver=run.question and run.question.approver,
        attempts=result.attempts,
        duration=result.duration,
        cost=entry.policy.cost * result.attempts if entry and event == "call" else 0.0,
        version=entry and entry.version,
    )


def _add_notes(run: CallRun) -> None:
    result, told = run.result, run.scope.told
    for note in run.notes:
        result.add_note(note)
    if run.call.reply and result.ok and run.entry.policy.read_only:
        key = hash((result.tool, to_json(result.args, sort=True), result.view))
        count, reply = told.reads.get(key, (0, ""))
        if reply != run.call.reply:
            told.reads[key] = count + 1, run.call.reply
            if count + 1 >= NUDGE_AT:
                result.add_note(run.say("repeated_read", count=count + 1))
    if run.call.origin in ("caller", "early") and (new := [one for one in result.cautions if one not in told.cautions]):
        told.cautions.update(new)
        unsaid = [one for one in new if to_json(one) not in result.view]
        if text := "\n".join(run.say("caution", caution=caution) for caution in unsaid):
            result.add_note(wrap(text, result.source) if result.source else text)  # they quote the data
