"""The tools node: runs every call of the latest reply that is ready and cleared, and deferred calls once they are."""

from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.runtime import Runtime
from langgraph.types import Command

from toolrig.graph.exchange.replies import calls_of, key_of, with_arguments
from toolrig.graph.exchange.request import Exchange
from toolrig.graph.invocation import Invocation
from toolrig.graph.session.output import FINAL_ANSWER
from toolrig.graph.state import Paused, State, merge_messages, open_reply, paused_reply, with_ids
from toolrig.tools.calls import Call, Result, is_from_user, meta
from toolrig.tools.errors import ToolPermissionError
from toolrig.tools.pipeline.call import run_call
from toolrig.tools.pipeline.commands import END, goto_in, messages_in, writes_in
from toolrig.tools.pipeline.flow import CLEAR, Earlier, Wait
from toolrig.tools.pipeline.scheduler import schedule
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.threads.deferred import are_due, defer, is_beyond, late_note, run_deferred
from toolrig.tools.util.serialise import jsonable


async def tools(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Command[Literal["agent", "approval"]]:
    invocation, messages = await Invocation.enter(state, config)
    session, position = invocation.session, open_reply(messages)
    if await are_due(session, messages, position):
        return await _go_on_with_deferred(invocation, state, config, runtime)
    if position is None:
        return Command(goto="agent")
    reply, exchange, paused = messages[position], await invocation.exchange(state, runtime), paused_reply(state)
    assert isinstance(reply, AIMessage)
    finished = {slot: Result.from_record(record) for slot, record in paused["finished"].items()} if paused else {}
    later = messages[position + 1 :]
    declining = any(map(is_from_user, later))
    senders = session.place.user, session.scope.user  # after a crash, it may be an approver who takes the message up
    kept = [one.origin or one.slot for one in session.scope.questions if any(is_beyond(who, one) for who in senders)]
    batch = invocation.batch(state, config, runtime, finished=finished, declining=declining, kept=kept)
    calls, refusal = calls_of(reply, position), _refusal(exchange, reply, position)

    async def start(call: Call, earlier: Earlier, _: object) -> Result | Wait:
        call.fault = ToolPermissionError(refusal) if refusal else call.fault
        end = (exchange.early and await exchange.early.result(call)) or await run_call(batch, call, earlier)
        if isinstance(end, Result):
            finished[call.slot] = end
        return end

    if exchange.early and exchange.early.has_started(calls):  # reads that are all under way need no scheduling
        ends = [await start(call, CLEAR, None) for call in calls]
    else:
        ends = await schedule(batch.scope.tools, calls, start)
    results = {call.slot: end for call, end in zip(calls, ends, strict=True) if isinstance(end, Result)}
    await _tidy(exchange, [*finished.values()])
    if len(results) < len(calls):
        waiting = [call for call in calls if call.slot not in results]
        if _pauses(batch, waiting, later):
            return Command(goto="approval", update={"paused": _paused(reply, results, ends)})
        results |= await defer(session, batch, waiting)
    written = _messages(batch, reply, calls, [results[call.slot] for call in calls])
    return await _write(invocation, batch, results, written, {"paused": None} if state.get("paused") else {})


def _pauses(batch: Batch, waiting: list[Call], later: list[BaseMessage]) -> bool:
    """Whether the thread stops for these calls. It does not if it has more to say, or they only stand in line."""
    scope = batch.scope
    if batch.declining or scope.via:
        return not batch.declining
    asked = [one for one in scope.questions.within({call.slot for call in waiting}) if one.decision is None]
    has_news = any("late" in meta(one) for one in later)
    return any(not (has_news and is_beyond(scope.user, one)) for one in asked)


async def _go_on_with_deferred(
    invocation: Invocation, state: State, config: RunnableConfig, runtime: Any
) -> Command[Any]:
    invocation.session.memo["counted_from"] = len(state["messages"])  # the follow-up has a budget of its own
    exchange = await invocation.exchange(state, runtime, anew=True)
    results = await run_deferred(batch := invocation.batch(state, config, runtime))
    await _tidy(exchange, [*results.values()])
    notes = with_ids({"messages": [late_note(batch, slot, result) for slot, result in results.items()]})["messages"]
    return await _write(invocation, batch, results, notes, {}) if notes else Command(goto="agent")


async def _write(
    invocation: Invocation, batch: Batch, results: dict[str, Result], written: list[BaseMessage], more: dict[str, Any]
) -> Command[Any]:
    """Add the results, and obey the tools' commands: update the state, end the run, or hand over to a parent graph."""
    if not (commands := [command for result in results.values() for command in result.commands]):
        return Command(goto="agent", update={"messages": written, **more})
    if END in goto_in(one for one in commands if not one["parent"]):
        meta(written[-1])["answer"] = str(written[-1].text)
    written += with_ids({"messages": messages_in(commands)})["messages"]
    own = writes_in([one for one in commands if not one["parent"]], batch.config)
    if not (upward := [one for one in commands if one["parent"]]):
        return Command(goto="agent", update=[*own, ("messages", written), *more.items()])
    await invocation.session.forget_questions()
    invocation.session.end("waiting" if batch.scope.deferred else "done")
    invocation.session.bookmark(history := merge_messages(list(batch.messages), [written]))
    update = {**dict(own), **dict(writes_in(upward, None)), "messages": history}
    return Command(graph=Command.PARENT, goto=goto_in(upward), update=update)


def _refusal(exchange: Exchange, reply: AIMessage, position: int) -> str:
    if meta(reply).get("seal") != exchange.turn.seal(reply, key_of(reply, position)):
        return "The model did not send this call here, so it did not run."
    return "Tools are switched off for this message." if exchange.turn.options.get("tool_choice") == "none" else ""


async def _tidy(exchange: Exchange, results: list[Result]) -> None:
    scope = exchange.turn.scope
    if exchange.early:
        await exchange.early.drop()
    for result in results:
        if result.artifact is not None:
            result.artifact = _storable(result.artifact)
    if found := [*scope.told.found]:
        exchange.selection.add(found)
        scope.told.found.clear()
        await exchange.turn.session.save()
    await scope.trail.flush()


def _paused(reply: AIMessage, results: dict[str, Result], ends: list[Result | Wait]) -> Paused:
    spent = Result("", "", {})
    for end in ends:
        if isinstance(end, Wait):
            spent.add_usage(end.spent)
    finished = {str(slot): result.to_record() for slot, result in results.items()}
    return Paused(reply=str(reply.id), finished=finished, spent=spent.to_record(brief=True))


def _messages(batch: Batch, reply: AIMessage, calls: list[Call], results: list[Result]) -> list[BaseMessage]:
    """One result for each call, in their order, after the reply again if what ran differs from what it says."""
    written: list[BaseMessage] = [result.to_message() for result in results]
    for message, call, result in zip(written, calls, results, strict=True):
        if result.waiting:
            meta(message)["waiting"] = call.slot
    if (answer := _direct_answer(batch, calls, results)) is not None:
        meta(written[-1])["answer"] = answer
    changed = {
        call.id: jsonable(one.args)
        for call, one in zip(calls, results, strict=True)
        if one.args and one.args != call.args
    }
    return [with_arguments(reply, changed), *written] if changed else written


def _direct_answer(batch: Batch, calls: list[Call], results: list[Result]) -> Any:
    """What ends the run without another reply: a typed answer, or the result of `return_direct` tools."""
    tools = batch.scope.tools
    if batch.declining or not all(result.ok for result in results):
        return None
    if FINAL_ANSWER in tools.extra:
        return next((result.args for result in results if result.tool == FINAL_ANSWER), None)
    direct = all((entry := tools.find(call)) and entry.tool.return_direct for call in calls)
    return "\n".join(result.whole or result.view for result in results) if direct else None


def _storable(artifact: Any) -> Any:
    try:
        JsonPlusSerializer().dumps_typed(artifact)
    except Exception:
        return jsonable(artifact)
    return artifact
