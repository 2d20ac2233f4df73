"""The limit stage: is there room for the call now?"""

import asyncio
import time

from toolrig.tools.errors import ToolSkippedError
from toolrig.tools.pipeline.flow import GO, RETRY, CallRun, Next

WAIT_FOR_EARLIER_WRITE = 5.0


async def limit(run: CallRun) -> Next:
    scope, entry = run.scope, run.entry
    if entry.handler.is_plan:  # its steps have the limits
        return GO
    if entry.is_write and scope.ledger.still_running():
        await _let_earlier_write_end(run)
        return RETRY
    if entry.is_write and not run.started:
        scope.ledger.count(entry, run.checked)
    entry.limits.breaker.check(scope.user, run.checked.values)
    if entry.policy.max_concurrency:
        slot = entry.limits.slots_for(scope.user, lambda: run.execution.left_running() if run.execution else None)
        await run.held.enter_async_context(slot)
    if run.call.origin != "code":  # which runs in its sandbox's slot
        await run.held.enter_async_context(scope.slots)
    await admit(run)
    return GO


async def admit(run: CallRun) -> None:
    """Make room for one attempt, in the tool's rate and in the run's budget."""
    budget, cost = run.scope.budget, run.entry.policy.cost
    if rate := run.entry.limits.rate:
        await rate.take()
    if cost:
        if budget.cost_is_spent:
            raise ToolSkippedError("Not started: the run's cost budget is spent.", retryable=True)
        budget.charge(cost)


async def _let_earlier_write_end(run: CallRun) -> None:
    scope, deadline = run.scope, time.monotonic() + WAIT_FOR_EARLIER_WRITE
    while scope.ledger.still_running() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        await scope.ledger.load(run.batch.messages, again=True)
    if earlier := scope.ledger.still_running():
        if not (run.question and run.started):
            raise ToolSkippedError(f"Not started: an earlier call to {earlier.tool} is still running.", retryable=True)
        await scope.questions.forget([run.question])  # the approval came too early, and is asked for again
