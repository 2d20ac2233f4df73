"""The one path of every call."""

from toolrig.tools.calls import Call, Result
from toolrig.tools.errors import StoreError, ToolError, as_tool_error
from toolrig.tools.pipeline.authorise import authorise
from toolrig.tools.pipeline.claim import claim
from toolrig.tools.pipeline.flow import CLEAR, DONE, GO, RETRY, CallRun, Earlier, Next, Replay, Wait
from toolrig.tools.pipeline.limit import limit
from toolrig.tools.pipeline.overtaking import leave_traces
from toolrig.tools.pipeline.record import record, record_interruption
from toolrig.tools.pipeline.resolve import resolve
from toolrig.tools.pipeline.run import run_tool
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.pipeline.shape import shape, shape_refusal
from toolrig.tools.pipeline.validate import validate

STAGES = (resolve, validate, authorise, limit, claim, run_tool, shape)  # and then, for every call that ends, record


async def run_call(batch: Batch, call: Call, earlier: Earlier = CLEAR) -> Result | Wait:
    """Give the call a result, or leave it waiting. Raises only if the store fails or the run is cancelled."""
    if done := batch.finished.get(call.slot):
        return done
    while True:
        run = CallRun(batch, call, earlier, run_call)
        step = await _advance(run)
        if isinstance(step, Wait):
            leave_traces(run)
            return step
        if step is not RETRY and await record(run, step if isinstance(step, Replay) else None) is not RETRY:
            return run.result


async def _advance(run: CallRun) -> Next:
    """Go through the stages until one says otherwise. A stage refuses a call by raising a `ToolError`."""
    try:
        async with run.held:
            for stage in STAGES:
                if (step := await stage(run)) is not GO:
                    return step
    except BaseException as error:
        if not isinstance(error, ToolError):
            await record_interruption(run)
        if isinstance(error, StoreError) or not isinstance(error, Exception):
            raise
        await shape_refusal(run, as_tool_error(error))
    return DONE
