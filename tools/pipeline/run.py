"""The run stage: the tool itself, with what it asks to be given."""

import contextvars
import secrets
import time
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from toolrig.tools.calls import Call, Result, Slot
from toolrig.tools.definition.context import CallContext
from toolrig.tools.definition.injection import ABSENT, Running
from toolrig.tools.errors import ToolApprovalError
from toolrig.tools.pipeline.execution import Execution
from toolrig.tools.pipeline.figures import unsupported_by
from toolrig.tools.pipeline.flow import CLEAR, GO, CallRun, Next
from toolrig.tools.pipeline.limit import admit
from toolrig.tools.pipeline.pauses import answers, ask_for_tool, interrupts_in, pause
from toolrig.tools.pipeline.plan_run import run_plan
from toolrig.tools.pipeline.progress import Reporter
from toolrig.tools.pipeline.scope import ENCLOSING, Enclosing
from toolrig.tools.pipeline.scope.budget import Budget
from toolrig.tools.pipeline.telemetry import observe
from toolrig.tools.util.internals import Interrupts, with_own_interrupts, with_runtime
from toolrig.tools.util.serialise import digest


async def run_tool(run: CallRun) -> Next:
    scope, entry, result = run.scope, run.entry, run.result
    if entry.handler.is_plan:
        return await run_plan(run)
    result.started, clock = time.time(), time.perf_counter()
    config = await observe(run)
    ambient, interrupts = with_own_interrupts(config, answers(run) if scope.questions else [])
    if (runtime := run.batch.runtime) and run.batch.outermost.scope.listener.on_progress:
        writer = Reporter(run)  # what a tool writes to LangGraph's stream is progress too
        ambient, runtime = with_runtime(ambient, stream_writer=writer), runtime.override(stream_writer=writer)
    # Not random bytes for a read: to ask the system for them would hand the GIL to a worker at every call.
    key = run.claim.key if run.claim else digest(scope.thread, run.call.slot, result.started, clock)
    run.inside = inside = Enclosing(run.batch, run.call, result, key, Budget(outer=scope.budget))
    variables = contextvars.copy_context()
    variables.run(var_child_runnable_config.set, ambient)
    variables.run(ENCLOSING.set, inside)
    run.execution = Execution(entry, _values(run, key, config, runtime), variables)
    run.outcome = await run.execution.run(result, partial(_admit_again, run, interrupts))
    result.duration = time.perf_counter() - clock
    if inside.spent.cost or any(inside.spent.tokens):
        result.add_usage(Result("", "", {}, cost=inside.spent.cost, tokens=list(inside.spent.tokens)))
    if inside.waits:
        return await pause(run)
    if values := interrupts_in(error := run.outcome.error):
        return await ask_for_tool(run, values[0], interrupts.is_unanswered)
    entry.limits.breaker.note(scope.user, run.checked.values, error)
    if error and run.review.earlier and run.review.earlier.state in ("running", "unknown"):
        error.uncertain = True  # failing again says nothing of the first start
    if inside.left_waiting:
        await _refuse_hidden_waits(inside)
    return GO


async def _admit_again(run: CallRun, interrupts: Interrupts) -> None:
    await admit(run)
    interrupts.heard = 0


async def _refuse_hidden_waits(inside: Enclosing) -> None:
    """Nobody would bring the answer back to a tool whose own agent waits, so that tool has not succeeded."""
    waiting = [pending for questions in inside.left_waiting.values() for pending in questions.undecided()]
    if waiting:
        for questions in inside.left_waiting.values():
            await questions.forget([one for one in questions if one.decision is None])
        raise ToolApprovalError(
            f"An agent that this tool runs needs a person to decide its call to {waiting[0].tool}, which did not run. "
            "Its questions can reach one only if the program offers it with agent.as_tool()."
        )


def _values(run: CallRun, key: str, config: RunnableConfig, runtime: Any) -> dict[str, Any]:
    scope, injectors, question = run.scope, run.entry.handler.injected, run.question
    if not injectors:
        return run.checked.values
    belongings = scope.store.belongings
    context = CallContext(
        scope.thread,
        scope.user,
        scope.context,
        key,
        tools=scope.tools.by_name,
        call=partial(_call_inside, run),
        cautions=run.batch.cautions,
        unsupported=partial(unsupported_by, run.batch),
        progress=Reporter(run),
        language=scope.tools.language,
        own_file=partial(belongings.own_file, scope.thread),
        lease=partial(scope.store.run, belongings.lease, scope.thread),
        binds=question.binds if question and question.decision and question.decision.type == "approve" else "",
    )
    running = Running(run.call.id, context, config, run.batch.state, runtime)
    injected = {name: injector.supply(running) for name, injector in injectors.items()}
    return {name: value for name, value in {**run.checked.values, **injected}.items() if value is not ABSENT}


async def _call_inside(run: CallRun, name: str, args: dict[str, Any]) -> Result:
    slot, result = Slot(run.call.slot).step(secrets.token_hex(4)), run.result
    inner = await run.run_call(run.batch, Call(slot, name, args, slot, origin="code"), CLEAR)
    assert isinstance(inner, Result), "code has nobody to wait for"
    result.source = result.source or inner.source
    result.add_usage(inner)
    result.add_cautions(inner.cautions)
    return inner
