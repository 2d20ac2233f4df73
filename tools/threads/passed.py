"""Calls that a new message has passed in somebody else's graph. LangGraph drops their interrupt, so they are over."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig

from toolrig.prompts import prompt
from toolrig.tools.calls import Result, Slot, turn_start
from toolrig.tools.errors import ToolRejectedError
from toolrig.tools.registry import Registry
from toolrig.tools.store import Store
from toolrig.tools.store.started import started_writes
from toolrig.tools.threads.hosted import key_of
from toolrig.tools.threads.places import place_of_host
from toolrig.tools.threads.session import hold


def passed_replies(messages: Sequence[BaseMessage]) -> list[int]:
    """The positions of the replies that have a call with no result."""
    answered = {one.tool_call_id for one in messages if isinstance(one, ToolMessage)}
    replies = ((at, one) for at, one in enumerate(messages) if isinstance(one, AIMessage))
    return [at for at, reply in replies if any(call["id"] not in answered for call in reply.tool_calls)]


async def with_results(
    registry: Registry, store: Store, messages: Sequence[BaseMessage], config: RunnableConfig
) -> list[BaseMessage]:
    """The history with a result for each such call, as far as it had come. Their questions are withdrawn."""
    place, mended = place_of_host(config, messages), list(messages)
    if any(one.decision is None for one in await store.run(store.questions.of, place.thread)):
        async with hold(registry, place, store=store, queue=True) as session:
            await session.forget_questions()
            session.end("done")
    for at in reversed(passed_replies(messages)):
        end = next(i for i in range(at + 1, len(mended) + 1) if i == len(mended) or mended[i].type != "tool")
        mended[at + 1 : end] = await store.run(_results, store, place.thread, messages[:end], at)
    return mended


def _results(store: Store, thread: str, messages: Sequence[BaseMessage], at: int) -> list[BaseMessage]:
    reply = messages[at]
    assert isinstance(reply, AIMessage)
    key = key_of(messages[max(turn_start(messages), 0)], reply)
    slots = [Slot.of(key, index) for index in range(len(reply.tool_calls))]
    given = {one.tool_call_id: one for one in messages[at:] if isinstance(one, ToolMessage)}
    steps, writes = store.contents.steps(thread, str(reply.id)), started_writes(store, thread, slots)
    results: list[BaseMessage] = []
    for slot, call in zip(slots, reply.tool_calls, strict=True):
        result = Result.from_record(steps[slot]) if slot in steps else writes.get(slot)
        if result is None or result.running:
            text = prompt("may_have_happened" if result else "declined", "en")
            result = Result("", call["name"], call["args"], error=ToolRejectedError(text), view=text)
        result.id = call["id"] or ""
        results.append(given.get(result.id) or result.to_message())
    return results
