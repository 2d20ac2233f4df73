"""When the history is shortened, and by how much. Each time costs a cache miss, so much is taken out at once.

Old results are moved out first. Then the newest are cut, if they alone are too long, and then old turns are summarised.
"""

import logging
from collections.abc import Callable
from itertools import islice, pairwise

from langchain_core.messages import BaseMessage, SystemMessage

from toolrig.graph.exchange.history import History
from toolrig.graph.exchange.moved import WORTH_MOVING, Moved, is_bulky
from toolrig.graph.exchange.summaries import Summary, as_text, keep_summary, read_summary, write_notes
from toolrig.graph.exchange.views import View, adopt
from toolrig.graph.models.errors import ContextLengthError, ModelError
from toolrig.graph.models.tokens import tokens_in, within
from toolrig.graph.session.turns import Turn
from toolrig.prompts import prompt
from toolrig.tools.calls import is_from_user, turn_start
from toolrig.tools.util.concurrency import in_thread

logger = logging.getLogger("toolrig")

STALE_TURNS = 5  # once a result is so many turns old, all go but those of the last turn
STALE_STEPS = 256  # once so many replies have results, all go but the latest eighth
LEAST_STALE = 4000  # tokens, and an eighth of the history: less is not worth a cache miss
ALWAYS_FITS = 500
SMALL_TOOLS = 800  # a small model is shown few tools, in few words
MOST_FOR_REPLY = 32_000
LEAST_FOR_NOTES, MOST_FOR_NOTES = 200, 4000


class Shortener:
    """Works on the history for one request.

    Args:
        notices: Gets what the user is to be told: that something was left out, and nothing stands for it.
    """

    def __init__(
        self,
        turn: Turn,
        history: History,
        messages: list[BaseMessage],
        instructions: str | SystemMessage | None,
        is_small: bool,
        notices: list[str],
    ) -> None:
        self.history, self._turn, self._messages = history, turn, messages
        self._instructions, self._is_small, self._notices = instructions, is_small, notices

    @property
    def _size(self) -> int:
        """Less the system prompt, which cannot be shortened."""
        return self.history.size - self.history.system_size

    async def prepare(self, tools_size: Callable[[], int], too_long: ContextLengthError | None) -> None:
        """Bring the history up to date, and make it fit. `too_long` is the provider's refusal of it, if any."""
        await self.history.update(self._turn, self._messages, self._instructions)
        if too_long and not await self._leave_out_new_media(too_long):
            size = self._size
            await self._shorten(size * 4 // 5, size)
            if self._size >= size:
                raise too_long
        await self._drop_stale_results()
        if self.history.size > ALWAYS_FITS or self._turn.agent.context_tokens:
            await self._keep_within_context(tools_size)

    async def _leave_out_new_media(self, error: ContextLengthError) -> bool:
        """A file that the provider has never taken may be too many bytes, whatever its tokens."""
        turn, messages, start = self._turn, self._messages, turn_start(self._messages)
        replied = next((at for at in reversed(self.history.starts) if messages[at].type == "ai"), -1)
        if new := [one for one in self.history.media if one.position > replied and not one.is_needed(start)]:
            turn.memo["unseen"] = [*turn.memo.get("unseen", ()), *(one.key for one in new)]
            if what := ", ".join(one.lacks for one in new if one.lacks):
                self._notices.append(prompt("refused", turn.scope.tools.language, what=what, error=error))
            await self.history.update(turn, messages, self._instructions)
        return bool(new)

    async def _drop_stale_results(self) -> None:
        """Every request pays for them again, however much room there is."""
        bulk, messages, end = self.history.bulk, self._messages, 0
        if len(bulk) >= STALE_STEPS:
            end = list(bulk)[-STALE_STEPS // 8]
        elif bulk and is_from_user(messages[-1]):
            later = (at for at in reversed(range(next(iter(bulk)), len(messages))) if is_from_user(messages[at]))
            end = turns[1] if len(turns := list(islice(later, STALE_TURNS))) == STALE_TURNS else 0
        if end and sum(size for at, size in bulk.items() if at < end) >= max(LEAST_STALE, self._size // 8):
            await self._adopt(self.history.view._replace(moved=end))

    async def _keep_within_context(self, measure_tools: Callable[[], int]) -> None:
        history, agent = self.history, self._turn.agent
        model, given = history.model, agent.context_tokens
        own = None if given and model is agent.models[0] else await model.context_size()
        if not (context := min(filter(None, (given, own)), default=0)):
            return
        # A small model's count is of several requests, and a provider's own tools add what they have read.
        (estimated, counted), tools_size = history.measured, measure_tools()
        tools_size = min(tools_size, SMALL_TOOLS) if self._is_small else tools_size
        scale = 1.0 if self._is_small else min(max(counted / (estimated + tools_size or 1), 1.0), 2.0)
        free = int(context / scale) - tools_size - history.system_size
        room = max(free - min(int(context / scale) // 5, MOST_FOR_REPLY), free // 2)
        if self._size > room > 0:
            await self._shorten(room, free)
        # A listed size may be out of date, and such a provider says if the request is too long. A server may not.
        if history.size + tools_size > context and (given or not await model.listing.context_size()):
            raise ContextLengthError(
                f"The request takes about {history.size + tools_size:,} tokens at its shortest, {tools_size:,} of them "
                f"for the tools, and the context of {model.name} has {context:,}. Shorten the message, or give the "
                "model a larger context."
            )

    async def leave_out_turns(self) -> bool:
        """Send only the latest turn, with no notes on the others. False if that is so already."""
        view, start = self.history.view, turn_start(self._messages)
        if start <= view.summarised:
            return False
        earlier = await read_summary(self._turn.scope, view.summary)
        await self._adopt_summary(start, earlier, prompt("summary_none", self._turn.scope.tools.language), 0)
        return True

    async def _shorten(self, room: int, most: int) -> None:
        """To about half of the `room`. If what is new is more than the `most` that fits, no summary would help."""
        history, fresh = self.history, self._fresh()
        saved = 0
        for end in history.starts:
            if end >= fresh or self._size - saved <= room // 2:
                if saved:
                    await self._adopt(history.view._replace(moved=end))
                break
            saved += history.bulk.get(end, 0)
        if self._size > room and self._after(fresh) > room * 3 // 5:
            await self._clip(lambda: self._after(fresh) > room // 2)
        if self._after(fresh) <= most and (self._size > room or self._size - self._after(fresh) > room // 2):
            await self._summarise(fresh, room)
        await self._clip(lambda: self._size > room)

    def _fresh(self) -> int:
        """Where what the model has yet to read begins: at the user's message, or at the calls whose results are new."""
        messages = self._messages
        for position in reversed(self.history.starts):
            if getattr(messages[position], "tool_calls", None) or is_from_user(messages[position]):
                return position
        return len(messages)

    def _after(self, position: int) -> int:
        return self.history.size - self.history.starts.get(position, self.history.size)

    async def _clip(self, is_too_long: Callable[[], bool]) -> None:
        """Show less and less of the results that are left, and of documents."""
        history, end = self.history, len(self._messages)
        if not is_too_long():
            return
        view, views, size = history.view, self._turn.memo.get("views", []), history.size
        clip = view.clip if view.clipped == end else max(len(one.text) for one in history.messages[1:])
        while clip and is_too_long():
            clip = clip * 2 // 3 if clip > WORTH_MOVING else 0
            self._turn.memo["views"] = views
            await self._adopt(view._replace(clipped=end, clip=clip))
        if history.size >= size:
            self._turn.memo["views"] = views
            await history.update(self._turn, self._messages, self._instructions)

    async def _summarise(self, fresh: int, room: int) -> None:
        """All but the latest turns or, in a turn that is too long itself, all but its latest steps."""
        history, messages, start = self.history, self._messages, turn_start(self._messages)
        kept = self._after(fresh) + max(min(room // 5, room * 2 // 3 - self._after(fresh)), 0)
        cuts = (at for at in history.starts if is_from_user(messages[at]) or (at > start and messages[at].type == "ai"))
        end = next((at for at in cuts if at >= fresh or self._after(at) <= kept), 0)
        covered = self._after(next(iter(history.starts), 0)) - self._after(end) if end else 0
        tokens, piece = min(max(room // 6, LEAST_FOR_NOTES), MOST_FOR_NOTES), max(room * 3 // 4, ALWAYS_FITS)
        while covered >= max(room // 8, LEAST_FOR_NOTES) and history.view.summarised < end:
            try:
                await self._summarise_piece(end, piece, tokens)
            except ContextLengthError:
                if (piece := piece // 2) < LEAST_FOR_NOTES:
                    raise

    async def _summarise_piece(self, end: int, piece: int, tokens: int) -> None:
        """As many messages as one request can hold."""
        turn, view, language = self._turn, self.history.view, self._turn.scope.tools.language
        passages, end = await in_thread(self._passages, end, piece)
        earlier = await read_summary(turn.scope, view.summary)
        so_far = "" if view.summary in turn.memo.get("withheld", ()) else earlier.notes
        try:
            notes, why = await write_notes(turn, self.history.model, so_far, passages, tokens, self._is_small), ""
        except ModelError as error:
            if not error.is_refusal:
                raise
            notes, why = "", str(error)
        if not notes:
            self._notices.append(prompt("not_summarised", language, error=why).strip())
            gap = prompt("summary_none", language)
            notes = f"{so_far.removesuffix(gap)}\n{gap}".strip()
        await self._adopt_summary(end, earlier, notes, tokens)
        logger.info("The first %d messages of thread %s are now sent as a summary.", end, turn.scope.thread)

    def _passages(self, end: int, tokens: int) -> tuple[str, int]:
        """The text of the messages that follow the summary, as far as the tokens go, and where that is."""
        messages, start, left = self._messages, self.history.view.summarised, tokens
        asked = turn_start(messages[: start + 1])
        passages = [within(as_text(self._turn, messages[asked]), tokens // 4)] if 0 <= asked < start else []
        heads = [start, *(at for at in self.history.starts if start < at < end), end]
        for first, last in pairwise(heads):
            text = within("\n".join(as_text(self._turn, one) for one in messages[first:last]), tokens * 3 // 4)
            if (left := left - tokens_in(text)) < 0 and first > start:
                return "\n".join(passages), first
            passages.append(text)
        return "\n".join(passages), end

    async def _adopt_summary(self, end: int, earlier: Summary, notes: str, tokens: int) -> None:
        view = self.history.view
        span = range(view.summarised, end)
        handle = await keep_summary(self._turn, self._messages, span, earlier, notes, tokens)
        await self._adopt(view._replace(summarised=end, summary=handle, moved=max(view.moved, end)))

    async def _adopt(self, view: View) -> None:
        """What it moves out is stored before anything names it."""
        turn, messages, store = self._turn, self._messages, self._turn.scope.store
        leaving = map(Moved.of, filter(is_bulky, messages[self.history.view.moved : view.reach]))
        await store.run(store.contents.put_results, turn.scope.thread, [one[:3] for one in leaving])
        adopt(turn.memo, view, messages)
        await turn.session.save()
        await self.history.update(turn, messages, self._instructions)
