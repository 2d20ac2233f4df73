"""The agent node: sends a valid history to the model, and turns its reply into well-formed calls or an answer."""

import contextlib
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command

from toolrig.graph.exchange.briefing import briefing
from toolrig.graph.exchange.hooks import next_reply
from toolrig.graph.exchange.replies import key_of
from toolrig.graph.exchange.request import Exchange
from toolrig.graph.exchange.review import review
from toolrig.graph.invocation import Invocation
from toolrig.graph.session.output import FIELD, FINAL_ANSWER, is_wrapped, unwrapped
from toolrig.graph.session.turns import Turn, stamped
from toolrig.graph.state import State, is_answer, note, open_reply
from toolrig.prompts import prompt
from toolrig.tools.arguments.parsing import parse_arguments
from toolrig.tools.calls import META, is_from_user, meta, turn_start
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.pipeline.validate import check
from toolrig.tools.threads.deferred import are_due
from toolrig.tools.threads.turns import accept

MAX_REMINDERS = 2

Next = Command[Literal["tools", "approval", "__end__"]]


async def agent(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Next:
    invocation, messages = await Invocation.enter(state, config)
    if invocation.nodes == 1 or invocation.session.scope.deferred:  # unfinished calls come before a new message
        position = open_reply(messages)
        if position is not None or await are_due(invocation.session, messages, position):
            return Command(goto="tools")
    await invocation.session.forget_questions()  # their calls' results are in the history by now

    # Another graph that comes to this node wants a reply, whoever spoke last.
    is_visited = bool(invocation.session.place.visit) and config["metadata"]["langgraph_step"] <= 1
    written: list[BaseMessage] = []
    if not invocation.took_message:
        messages, written = await _take_message(invocation, state, runtime, messages, is_visited)
    exchange = await invocation.exchange(state, runtime)
    turn = exchange.turn
    if messages and (notes := await _notes_on_latest(exchange, invocation.batch(state, config, runtime), messages)):
        latest = _noted(messages[-1], notes)
        messages, written = [*messages[:-1], latest], [*written, latest]
    if not messages or (is_answer(messages[-1]) and not is_visited):
        return finish(turn, state, messages, written if messages and notes else [])

    for reminders in range(MAX_REMINDERS + 1):
        if budget := turn.spent_budget():
            return finish(turn, state, messages, written, budget)
        if reminder := _reminder(turn, messages[-1]):
            written.append(note(reminder))
            messages = [*messages, written[-1]]
        choice = turn.options.get("tool_choice", "auto")
        is_first = is_from_user(messages[-1]) or is_answer(messages[-1])
        batch = invocation.batch(state, config, runtime)
        reply = await next_reply(exchange, batch, messages, choice if choice == "none" or is_first else "auto")
        written, messages = [*written, reply], [*messages, reply]
        if reply.tool_calls:
            meta(reply)["seal"] = turn.seal(reply, key_of(reply))
            return Command(goto="tools", update={"messages": written})
        if "sent_back" not in meta(reply):
            await _read_typed_answer(turn, reply)
        if is_answer(reply) and "refusal" not in meta(reply):
            meta(reply).update(await review(exchange, messages, is_last_chance=reminders == MAX_REMINDERS))
        if "sent_back" in meta(reply) and turn.scope.listener.on_retry:
            turn.scope.listener.on_retry(_why_again(turn, reply))
        if is_answer(reply) or "finish" in meta(reply):
            return finish(turn, state, messages, written, meta(reply).get("finish"))
    return finish(turn, state, messages, written, "no_answer")


def finish(
    turn: Turn, state: State, messages: list[BaseMessage], written: list[BaseMessage], reason: str | None = None
) -> Command[Any]:
    """End the run: with the last message as its answer, or stopped for a reason. Deferred calls then ask again."""
    waits = bool(turn.scope.deferred) and not reason
    turn.session.end("stopped" if reason else "waiting" if waits else "done", reason or "")
    turn.session.bookmark(messages)
    update: dict[str, Any] = {"messages": written} if written else {}
    if reason or state.get("stop_reason"):
        update["stop_reason"] = reason
    schema = None if reason or not messages else turn.options.get("output")
    if schema or state.get("structured_response") is not None:
        update["structured_response"] = schema and unwrapped(schema, meta(messages[-1]).get("answer"))
    return Command(goto="approval" if waits else "__end__", update=update)


async def _take_message(
    invocation: Invocation, state: State, runtime: Any, messages: list[BaseMessage], is_visited: bool
) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """Start a turn if the user's latest message is new. Returns the messages, and that one again if it has changed."""
    session, invocation.took_message = invocation.session, True
    if (start := turn_start(messages)) < 0:
        return messages, []
    message = await stamped(invocation.agent, session, messages[start])
    now: Any = {**state, "messages": [*messages[:start], message, *messages[start + 1 :]]}
    is_new = await accept(session, now["messages"], start)
    if is_visited:
        session.memo["counted_from"] = len(messages)  # what came before was other nodes' work
    if is_new or is_visited:
        exchange = await invocation.exchange(now, runtime, anew=True)
        if picking := await exchange.selection.match(str(message.text)):
            now["messages"][start] = message = _noted(message, picking)
        await session.save()
    return now["messages"], [] if message is messages[start] else [message]


async def _notes_on_latest(exchange: Exchange, batch: Batch, messages: list[BaseMessage]) -> dict[str, Any]:
    """The tables that a user's message names, or the review of a typed answer that came as a call."""
    latest = messages[-1]
    if is_from_user(latest):
        return await briefing(batch, messages, exchange.is_small(exchange.turn.agent.models[exchange.model_index]))
    is_typed_answer = latest.name == FINAL_ANSWER and is_answer(latest) and "unsupported" not in meta(latest)
    return await review(exchange, messages, is_last_chance=False) if is_typed_answer else {}


def _noted(message: BaseMessage, notes: dict[str, Any]) -> BaseMessage:
    return message.model_copy(
        update={"response_metadata": {**message.response_metadata, META: {**meta(message), **notes}}}
    )


def _why_again(turn: Turn, reply: BaseMessage) -> str:
    """For the person who saw the reply stream."""
    figures, language = meta(reply).get("unsupported"), turn.scope.tools.language
    return prompt("ask_figures", language, figures=", ".join(figures)) if figures else prompt("was_no_answer", language)


def _reminder(turn: Turn, reply: BaseMessage) -> str:
    """What the model is told before it is asked again, if the latest message is a reply that will not do."""
    notes, language = meta(reply), turn.scope.tools.language
    if "sent_back" in notes or not isinstance(reply, AIMessage) or reply.tool_calls or is_answer(reply):
        return str(notes.get("sent_back", ""))
    if "problem" in notes:
        return prompt("answer_typed", language, problem=notes["problem"])
    return prompt("answer_cut" if notes.get("finish") == "length" else "answer_empty", language)


async def _read_typed_answer(turn: Turn, reply: AIMessage) -> None:
    """Where a typed answer is wanted, text counts if it is valid JSON for it."""
    if not (entry := turn.scope.tools.extra.get(FINAL_ANSWER)) or "finish" in meta(reply):
        return
    text = reply.text.strip()
    if is_wrapped(turn.options["output"]):
        with contextlib.suppress(ToolArgumentError):
            bare = text.removeprefix("```json").strip("`\n")
            meta(reply)["answer"] = (await check(turn.scope, entry, parse_arguments(f'{{"{FIELD}": {bare}}}')[0])).args
            return
    try:
        meta(reply)["answer"] = (await check(turn.scope, entry, parse_arguments(text or "?")[0])).args
    except ToolArgumentError as error:
        meta(reply)["problem"] = error.message if text.startswith(("{", "`")) else ""
