"""The history as a model is sent it: every call paired with one result, dated, and shortened if it must be."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from toolrig.graph.exchange.refusals import as_sent
from toolrig.graph.exchange.tables import as_lines
from toolrig.graph.models.base import Model
from toolrig.graph.session.turns import Turn
from toolrig.graph.state import is_answer, note
from toolrig.prompts import prompt
from toolrig.tools.calls import is_from_user, meta, turn_start
from toolrig.tools.pipeline.shape import image_type
from toolrig.tools.safety.untrusted import source_of
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import digest

MAX_IMAGE_BYTES = 5_000_000
WORTH_SWAPPING = 300


class History:
    """One model's view of a thread. Each step converts only the messages that are new."""

    def __init__(self, turn: Turn, model: Model, system_prompt: str | SystemMessage | None) -> None:
        self._turn, self._model, self._system_prompt = turn, model, system_prompt
        self._source: list[BaseMessage] = []
        self._date = ""
        self.messages: list[BaseMessage] = []
        self.encoded: list[Any] = []

    async def update(self, messages: list[BaseMessage]) -> None:
        start = len(self._source)
        if not start or messages[:start] != self._source:
            start = self._turn.memo.get("dropped", 0)
            start = start if start < len(messages) else 0
            self.messages, self.encoded = [], []
            self._add(self._system(messages))
        self._source, memo = messages, self._turn.memo
        for position, message, results in _exchanges(messages, start):
            if isinstance(message, AIMessage):
                self._hand_over()
                await self._add_reply(message, results, position)
            elif message.type != "system":
                if position < memo.get("imageless", 0) and position < turn_start(messages):
                    message = message.model_copy(update={"content": str(message.text) or "[image]"})
                self._add(_with_tables(self._dated(message)))
        self._hand_over()

    def _hand_over(self) -> None:
        """After another agent's answer, providers want a user's message before the next reply."""
        if self.messages[-1].type == "ai" and is_answer(self.messages[-1]):
            self._add(note(prompt("your_turn", self._turn.scope.tools.language)))

    def _add(self, message: BaseMessage) -> None:
        self.messages.append(message := as_sent(self._turn, message))
        self.encoded.append(self._model.encode(message))

    def _system(self, messages: list[BaseMessage]) -> SystemMessage:
        """The same for the whole of a thread, so that providers' prompt caches hit."""
        language = self._turn.scope.tools.language
        self._date = next((meta(one)["date"] for one in messages if "date" in meta(one)), "")
        role = self._system_prompt or prompt("role", language)
        given = [str(one.text) for one in messages if one.type == "system"]
        rest = "\n".join([*given, prompt("rules", language, date=self._date)])
        content = role if isinstance(role, str) else role.content
        # A provider's own blocks, such as those that mark what to cache, stay as they are.
        return SystemMessage(
            f"{content}\n{rest}" if isinstance(content, str) else [*content, {"type": "text", "text": rest}]
        )

    def _dated(self, message: BaseMessage) -> BaseMessage:
        date = meta(message).get("date", self._date)
        if date == self._date:
            return message
        self._date, content = date, message.content
        stamp = prompt("sent", self._turn.scope.tools.language, date=date)
        dated = f"{content}\n\n{stamp}" if isinstance(content, str) else [*content, {"type": "text", "text": stamp}]
        return message.model_copy(update={"content": dated})

    async def _add_reply(self, reply: AIMessage, results: dict[str, ToolMessage], position: int) -> None:
        language, memo = self._turn.scope.tools.language, self._turn.memo
        swap = position < memo.get("swapped", 0)
        if not reply.tool_calls and not reply.text.strip():
            return
        self._add(reply.model_copy(update={"invalid_tool_calls": []}) if reply.invalid_tool_calls else reply)
        images = []
        for call in reply.tool_calls:
            result = results.get(call["id"] or "")
            if result is None:
                result = ToolMessage(prompt("no_result", language), tool_call_id=call["id"], status="error")
            elif swap and _is_long(result):
                result = result.model_copy(update={"content": prompt("swapped", language, handle=_handle(result))})
            elif position >= memo.get("imageless", 0) and result.id not in memo.get("withheld", ()):
                images += meta(result).get("images", ())
            self._add(as_lines(result))
        if images and self._model.takes_images and (blocks := await in_thread(self._image_blocks, images)):
            self._add(HumanMessage([{"type": "text", "text": prompt("tool_images", language)}, *blocks]))

    def _image_blocks(self, paths: list[str]) -> list[dict[str, Any]]:
        blocks = []
        for path in paths:
            with contextlib.suppress(OSError):
                data = self._turn.scope.store.contents.image(self._turn.scope.thread, path)
                if (kind := image_type(data)) and len(data) <= MAX_IMAGE_BYTES:
                    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
                    blocks.append({"type": "image_url", "image_url": {"url": url}})
        return blocks


async def shorten(turn: Turn, messages: list[BaseMessage]) -> bool:
    """Make the history shorter, or return False if nothing is left to take out. The stored messages stay whole.

    Each time, the older half of the results is swapped for handles. After the last of them, old turns are left out.
    """
    memo, store = turn.memo, turn.scope.store
    start = max(memo.get("swapped", 0), memo.get("dropped", 0))
    long = [
        (position, [result for result in results.values() if _is_long(result)])
        for position, _, results in _exchanges(messages, start)
    ]
    left = sum(len(result.text) for _, results in long for result in results) / 2
    if left:
        for position, results in long:
            for result in results:
                text = str(result.text)
                await store.run(store.contents.put_result, turn.scope.thread, _handle(result), text, source_of(text))
                left -= len(text)
            memo["swapped"] = position + 1
            if left <= 0:
                break
    elif turns := [i for i in range(memo.get("dropped", 0) + 1, turn_start(messages) + 1) if is_from_user(messages[i])]:
        memo["dropped"] = turns[len(turns) // 2]
    else:
        return False
    return True


def leave_out_images(turn: Turn, messages: list[BaseMessage]) -> bool:
    """Stop sending the images so far, since one that is refused would block the thread for good."""
    start, current = turn.memo.get("imageless", 0), messages[turn_start(messages)]
    turn.memo["imageless"] = len(messages)
    return any(
        meta(one).get("images") or (one.type == "human" and isinstance(one.content, list) and one is not current)
        for one in messages[start:]
    )


def _with_tables(message: BaseMessage) -> BaseMessage:
    """They come before the user's words, so that questions about one table begin alike and engines' caches hit."""
    if not (tables := "\n".join(meta(message).get("tables", {}).values())):
        return message
    content = message.content
    both = f"{tables}\n\n{content}" if isinstance(content, str) else [{"type": "text", "text": tables}, *content]
    return message.model_copy(update={"content": both})


def _exchanges(
    messages: Sequence[BaseMessage], start: int
) -> Iterator[tuple[int, BaseMessage, dict[str, ToolMessage]]]:
    """Each message that is not a result, with the results that follow it by call id."""
    heads = [position for position in range(start, len(messages)) if messages[position].type != "tool"]
    for position, end in zip(heads, [*heads[1:], len(messages)], strict=False):
        results = messages[position + 1 : end]
        yield position, messages[position], {one.tool_call_id: one for one in results if isinstance(one, ToolMessage)}


def _is_long(result: ToolMessage) -> bool:
    return len(result.text) > WORTH_SWAPPING or "images" in meta(result)


def _handle(result: ToolMessage) -> str:
    return str(meta(result).get("handle") or f"r-{digest(result.id)[:12]}")
