"""What a new message, and the calls that follow from it, do to the calls that wait.

A call that is deferred leaves traces: of what it is, and of what it is about. Later calls are matched against those.
"""

from toolrig.tools.calls import Call, Slot
from toolrig.tools.errors import ToolApprovalError
from toolrig.tools.pipeline.flow import CLEAR, CallRun, Earlier
from toolrig.tools.pipeline.scheduler import footprint, subjects_of
from toolrig.tools.store.threads import DeferredCall
from toolrig.tools.util.serialise import digest


def outlasts_message(run: CallRun) -> bool:
    """Whether a new message cannot decline the call: it is not the sender's to decide, or follows one that is not."""
    scope, slot, started = run.scope, run.call.slot, run.started
    if run.earlier.waiting or any(f"{kept}/".startswith(f"{slot}/") for kept in run.batch.kept):
        return True
    if not started or started.state == "paused" or (run.found and run.found.policy.idempotent):
        return False
    return not any(one.slot == slot and one.attempt > started.attempt for one in scope.questions)


def leave_traces(run: CallRun) -> None:
    """Of a call that waits. A read that only stands in line leaves none: it is of use to run the same one now."""
    if footprint(run.scope.tools, run.call).kind or run.scope.questions.about(run.call):
        traces = run.batch.outermost.traces.setdefault(Slot(_top(run).slot).top, set())
        traces.update(_identity(run), _subjects(run))


def behind_deferred(run: CallRun) -> Earlier:
    """A write follows the deferred writes that are about the same thing, as it would in their own reply."""
    earlier, ended, subjects = CLEAR, run.batch.outermost.scope.deferred.ended, _subjects(run)
    for one in _ahead(run):
        if not subjects.isdisjoint(one["traces"]):
            earlier = earlier.plus(Earlier(one["slot"] not in ended, ended.get(one["slot"], "")))
    return earlier


def refuse_twin(run: CallRun) -> None:
    """The same call as a deferred one gets no question of its own, and so can have no effect of its own."""
    if run.started or run.scope.questions.about(run.call):
        return
    ended, identity = run.batch.outermost.scope.deferred.ended, _identity(run)
    if any(one["slot"] not in ended and not identity.isdisjoint(one["traces"]) for one in _ahead(run)):
        raise ToolApprovalError(run.say("already_waits"))


def _ahead(run: CallRun) -> list[DeferredCall]:
    return run.batch.outermost.scope.deferred.before(_top(run).reply)


def _top(run: CallRun) -> Call:
    """The call in the thread that the user writes to."""
    return run.scope.via[0][1] if run.scope.via else run.call


def _identity(run: CallRun) -> set[str]:
    """By its values, and as it was sent: a default or a hook may give other values each time."""
    return {digest(run.entry.name, run.checked.meaning), digest(run.entry.name, run.call.args)}


def _subjects(run: CallRun) -> set[str]:
    entry = run.found
    return {digest(one) for one in subjects_of(entry, run.call)} if entry and entry.is_write else set()
