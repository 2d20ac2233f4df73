"""The resolve stage: which tool is meant, and has this very call started before?"""

from toolrig.tools.calls import Result, Slot
from toolrig.tools.definition.tool import tool_from_schema
from toolrig.tools.errors import ToolPermissionError, ToolRejectedError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.flow import GO, CallRun, Next, Replay
from toolrig.tools.pipeline.overtaking import behind_deferred, outlasts_message
from toolrig.tools.store.ledger import Claim
from toolrig.tools.store.started import delegated_writes
from toolrig.tools.util.serialise import to_json


async def resolve(run: CallRun) -> Next:
    scope, call = run.scope, run.call
    run.found = found = scope.tools.find(call)
    if found is None or found.is_write:
        await scope.ledger.load(run.batch.messages)
    if own := scope.ledger.own(call):
        if own.result and not (own.state == "unknown" and call.needs_outcome):
            return Replay(own, own=True)
        run.started = own
        run.result.cost = found.policy.cost * (own.attempt + 1) if found else 0.0  # each start was paid for
    if run.batch.outermost.scope.deferred and scope.questions.can_wait and call.origin != "undo":
        run.earlier = run.earlier.plus(behind_deferred(run))
    run.is_declined = declined = run.batch.declining and call.origin != "undo" and not outlasts_message(run)
    if own:
        if own.state == "paused":
            run.claim = own  # so that a refusal ends it
        if declined:
            raise ToolRejectedError(await _part_way(run, own) if own.state == "paused" else run.say("not_repeated"))
        run.entry = found or RegisteredTool(tool_from_schema({"name": own.tool}, dict))  # somebody must still decide
        return GO
    run.entry = entry = scope.tools.resolve(call)
    run.result.tool = entry.name
    if call.origin == "code" and entry.is_write:
        raise ToolPermissionError(f"Code can call only read-only tools, and {entry.name} is not one.")
    if declined and not entry.handler.is_plan:  # a plan goes on, to report the steps that had run
        raise ToolRejectedError(run.say("declined"))
    if call.fault:
        raise call.fault
    return GO


async def _part_way(run: CallRun, claim: Claim) -> str:
    """What the model is told of a paused call that is declined, with what its sub-agent had done."""
    store, call = run.scope.store, run.call
    steps = await store.run(store.contents.steps, run.scope.thread, call.reply)
    run.result.steps = [Result.from_record(one) for slot, one in steps.items() if Slot(slot).parent == call.slot]
    writes = await store.run(delegated_writes, store, claim)  # one that was stopped has stored no steps
    run.result.steps = run.result.steps or writes
    if any(one.running or (one.error and one.error.uncertain) for one in writes):
        run.notes.append(run.say("may_have_happened"))
    done = "; ".join(f"{one.tool} {to_json(one.args)[:200]}" for one in writes or run.result.steps if one.ok)
    return run.say("declined_part_way") + (run.say("had_finished", calls=done) if done else "")
