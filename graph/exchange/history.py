"""The history as a model is sent it: every call paired with one result, dated, and as short as the thread's view says.

Each request begins with the one before it, so that providers' caches hit, until the view changes.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from toolrig.graph.exchange.attachments import Media, Unpacked, tool_images
from toolrig.graph.exchange.moved import STAND_IN, Moved, is_bulky
from toolrig.graph.exchange.refusals import as_sent
from toolrig.graph.exchange.summaries import read_summary
from toolrig.graph.exchange.tables import as_lines
from toolrig.graph.exchange.views import Essence, View, essence, view_for
from toolrig.graph.models.base import Model
from toolrig.graph.models.tokens import size_of
from toolrig.graph.session.turns import Turn
from toolrig.graph.state import is_answer, note
from toolrig.prompts import prompt
from toolrig.tools.calls import is_from_user, meta, turn_start
from toolrig.tools.pipeline.attachments import has_attachments
from toolrig.tools.util.concurrency import in_thread

LEFT_OUT = ("views", "withheld", "bare", "unseen")  # in a thread's memo, where each is replaced and never changed
_SENT = {"content", "tool_calls", "additional_kwargs"}


class History:
    """One model's view of a thread. Each step, and each turn, converts only the messages that are new.

    Args:
        is_exposed: The program can change the messages in place while this lasts, so copies of them are kept.

    Attributes:
        converted: For the model's own use, as `Request` has it.
        size, system_size: The tokens of `messages` and of the first of them, as estimated.
        starts: For each of the thread's messages that is no result, by position, the tokens that come before it.
        bulk: By the same positions, the tokens that moving out their results would save.
        media: The images and files that are sent as they are.
        measured: The estimate for the latest request that the provider counted, and its count.
        has_handles: Some message tells the model to use `read_result`.
    """

    def __init__(self, model: Model, is_exposed: bool) -> None:
        self.model, self._is_exposed = model, is_exposed
        self._basis: tuple[Any, ...] = ()
        self._source: list[BaseMessage] = []
        self._essences: list[Essence] = []
        self._begin(View())

    def _begin(self, view: View) -> None:
        self.view, self.measured, self.has_handles = view, (0, 0), False
        self.size = self.system_size = 0
        self.messages: list[BaseMessage] = []
        self.encoded: list[Any] = []
        self.converted: dict[Any, list[Any]] = {}
        self.starts: dict[int, int] = {}
        self.bulk: dict[int, int] = {}
        self.media: list[Media] = []
        self._date = ""

    def take_up(self) -> None:
        """The program has had the messages since the last update, and may have changed them in place."""
        self._source = []

    async def update(self, turn: Turn, messages: list[BaseMessage], instructions: str | SystemMessage | None) -> None:
        memo, start = turn.memo, len(self._essences)
        basis = (instructions, turn.scope.tools.language, memo["key"], *map(memo.get, LEFT_OUT))
        is_kept, self._basis = basis == self._basis and self._leads_to(messages), ()
        if not is_kept:
            self._essences = list(map(essence, messages))
            self._begin(view_for(memo, self._essences))
            await self._add_opening(turn, messages, instructions)
            start = self.view.summarised
        else:
            self._essences += map(essence, messages[start:])
        for position, message, results in _exchanges(messages, start):
            if isinstance(message, AIMessage):
                self._hand_over(turn)
                self.starts[position] = self.size
                await self._add_reply(turn, message, results, position)
            elif message.type != "system":
                self.starts[position] = self.size
                await self._add_message(turn, message, position)
        self._hand_over(turn)
        self._source, self._basis = messages, basis

    def _leads_to(self, messages: list[BaseMessage]) -> bool:
        """Whether the messages are those that have been converted, followed by some that change none of them."""
        count, source = len(self._essences), self._source
        if len(messages) < count or any(one.type == "tool" for one in messages[count : count + 1]):
            return False
        if any(one.type == "system" and essence(one) not in self._essences for one in messages[count:]):
            return False
        if source and messages[count - 1] is source[-1] and messages[:count] == source:
            return True
        return list(map(essence, messages[:count])) == self._essences

    def _add(self, turn: Turn, message: BaseMessage) -> None:
        message = as_sent(turn, message)
        if self._is_exposed:
            message = message.model_copy(
                update={name: deepcopy(vars(message)[name]) for name in _SENT & vars(message).keys()}
            )
        self.messages.append(message)
        self.encoded.append(encoded := self.model.encode(message))
        self.size += size_of(message, encoded)

    async def _add_opening(self, turn: Turn, messages: list[BaseMessage], given: str | SystemMessage | None) -> None:
        """The system prompt, which is the same for the whole of a thread, and the summary if there is one."""
        language, view = turn.scope.tools.language, self.view
        self._date = next((meta(one)["date"] for one in messages if "date" in meta(one)), "")
        role = given or prompt("role", language)
        more = dict.fromkeys(str(one.text) for one in messages if one.type == "system")
        rest = "\n".join([*more, prompt("rules", language, date=self._date)])
        content = role if isinstance(role, str) else role.content
        # A provider's own blocks, such as those that mark what to cache, stay as they are.
        both = f"{content}\n{rest}" if isinstance(content, str) else [*content, {"type": "text", "text": rest}]
        self._add(turn, SystemMessage(both))
        self.system_size = self.size
        if view.summary:
            self._add(turn, HumanMessage((await read_summary(turn.scope, view.summary)).text, id=view.summary))
            self._add(turn, AIMessage(prompt("summary_read", language)))
            if (asked := turn_start(messages[: view.summarised + 1])) not in (-1, view.summarised):
                await self._add_message(turn, messages[asked], asked)  # the summary ends in the middle of its turn

    def _hand_over(self, turn: Turn) -> None:
        """After another agent's answer, providers want a user's message before the next reply."""
        if self.messages[-1].type == "ai" and is_answer(self.messages[-1]):
            self._add(turn, note(prompt("your_turn", turn.scope.tools.language)))

    async def _add_message(self, turn: Turn, message: BaseMessage, position: int) -> None:
        if not is_from_user(message):
            return await self._add_results(turn, [message], position)
        if has_attachments(message) and message.id not in turn.memo.get("withheld", ()):
            clip = self.view.clip if position < self.view.clipped else None
            unpacked = await in_thread(Unpacked, turn, self.model, message, position, clip)
            message = unpacked.message
            self.media += unpacked.media
            self.has_handles |= unpacked.is_cut
        return self._add(turn, _with_tables(self._dated(turn, message)))

    def _dated(self, turn: Turn, message: BaseMessage) -> BaseMessage:
        date = meta(message).get("date", self._date)
        if date == self._date:
            return message
        self._date, content = date, message.content
        stamp = prompt("sent", turn.scope.tools.language, date=date)
        dated = f"{content}\n\n{stamp}" if isinstance(content, str) else [*content, {"type": "text", "text": stamp}]
        return message.model_copy(update={"content": dated})

    async def _add_reply(self, turn: Turn, reply: AIMessage, results: dict[str, ToolMessage], position: int) -> None:
        if reply.usage_metadata and position >= self.view.made_at:
            self.measured = self.size, reply.usage_metadata["input_tokens"]
        if not reply.tool_calls and not reply.text.strip():
            return
        self._add(turn, reply.model_copy(update={"invalid_tool_calls": []}) if reply.invalid_tool_calls else reply)
        if reply.tool_calls:
            missing = prompt("no_result", turn.scope.tools.language)
            paired: list[BaseMessage] = [
                results.get(call["id"] or "") or ToolMessage(missing, tool_call_id=call["id"], status="error")
                for call in reply.tool_calls
            ]
            await self._add_results(turn, paired, position)

    async def _add_results(self, turn: Turn, results: list[BaseMessage], position: int) -> None:
        view, scope, images = self.view, turn.scope, list[str]()
        shown = 0 if position < view.moved else view.clip if position < view.clipped else None
        for result in results:
            notes, size, bulky = meta(result), self.size, is_bulky(result)
            if bulky and shown is not None and (not shown or len(result.text) > shown):
                stand_in = Moved.of(result).stand_in(scope.tools.language, shown)
                self._add(turn, result.model_copy(update={"content": stand_in}))
                self.has_handles = True
            else:
                self._add(turn, as_lines(result) if isinstance(result, ToolMessage) else result)
                self.has_handles |= "handle" in notes
                if "images" in notes and self.model.takes_images and not _is_left_out(turn, result):
                    images += notes["images"]
                    self.media.append(Media(str(result.id), position, prompt("refused_image", scope.tools.language)))
            if bulky and shown != 0:
                self.bulk[position] = self.bulk.get(position, 0) + max(self.size - size - STAND_IN, 0)
        if images and (blocks := await in_thread(tool_images, scope, images)):
            size = self.size
            self._add(
                turn, HumanMessage([{"type": "text", "text": prompt("tool_images", scope.tools.language)}, *blocks])
            )
            self.bulk[position] += self.size - size


def _is_left_out(turn: Turn, result: BaseMessage) -> bool:
    return result.id in turn.memo.get("withheld", ()) or result.id in turn.memo.get("unseen", ())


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
