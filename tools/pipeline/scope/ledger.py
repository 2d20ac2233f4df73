"""A thread's claims as one run sees them."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import Call, Checked, Slot
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.store import Store
from toolrig.tools.store.engines.base import Statement
from toolrig.tools.store.ledger import Claim


class Review(NamedTuple):
    """What the ledger knows of a write that is about to start.

    Attributes:
        earlier: An earlier start of the same write, whose result the model has not seen.
        lost: Other writes that the thread's history does not show.
        overtaken: `earlier` is from a past turn and its tool has been used since, so this call may be meant anew.
    """

    earlier: Claim | None = None
    lost: Sequence[Claim] = ()
    overtaken: bool = False

    @property
    def result(self) -> dict[str, Any] | None:
        """What the earlier start gave, if that can stand for running the call now."""
        earlier = self.earlier
        return earlier.result if earlier and earlier.state != "unknown" and not self.overtaken else None


class LedgerView:
    """The claims are read when the run first needs them. `turn` is the id of the user's message.

    With neither a turn nor a history, finished claims say nothing, and are left unread. `lost` says by slot
    whether a call is lost from the history, where that does not follow from its reply being there.
    """

    def __init__(self, store: Store, thread: str, turn: str = "", lost: Mapping[str, bool] | None = None) -> None:
        self._store, self._thread, self._turn, self._lost = store, thread, turn, lost
        self._loading = asyncio.Lock()
        self._loaded = False
        self._latest: dict[tuple[str, str], Claim] = {}  # by reply and slot, oldest first
        self._attempts: Counter[str] = Counter()
        self._loose: list[Claim] = []  # unresolved, or lost from the history
        self._streak = ("", 0)  # the latest write, and how many times in a row it has started

    async def load(self, history: Sequence[BaseMessage], again: bool = False) -> None:
        """With no history, no claim can be lost from it."""
        if (self._loaded and not again) or not self._thread:
            return
        async with self._loading:
            if self._loaded and not again:
                return
            claims = await self._store.run(self._store.ledger.claims, self._thread, not (history or self._turn))
            shown = {message.id for message in history}
            under_way = {claim.place: claim for claim in self._latest.values() if claim.under_way}
            self._loose = []
            for claim in (under_way.get(claim.place, claim) for claim in claims):
                self._latest[claim.reply, claim.slot] = claim
                self._attempts[claim.slot] = max(self._attempts[claim.slot], claim.attempt + 1)
                claim.lost = bool(shown and claim.reply) and claim.reply not in shown
                if self._lost:
                    claim.lost = self._lost.get(Slot(claim.slot).top, claim.lost)
                if claim.state != "settled" and (claim.lost or claim.state != "done") and not claim.under_way:
                    self._loose.append(claim)
                if not self._loaded and claim.turn == self._turn != "" and not claim.lost and not claim.attempt:
                    self._count(claim.tool + claim.meaning)
            self._loaded = True

    def own(self, call: Call) -> Claim | None:
        """The latest claim that this very call made, before a crash or a pause."""
        return self._latest.get((call.reply, call.slot))

    def attempts(self, call: Call) -> int:
        return self._attempts[call.slot]

    def review(self, entry: RegisteredTool, checked: Checked) -> Review:
        if not entry.is_write or not self._loose:
            return Review()
        same = (one for one in reversed(self._loose) if one.tool == entry.name and _matches(one, checked))
        if not (earlier := next(same, None)):
            return Review(lost=[claim for claim in self._loose if claim.lost])
        if not earlier.reply:
            return Review(earlier)
        # A replay is no use of the tool. It has the key of the write that it stands for.
        uses = {one.key: one for one in reversed(self._latest.values()) if one.reply and one.tool == entry.name}
        first = uses.get(earlier.key, earlier)
        later = (one for one in uses.values() if one.created > first.created)
        is_redone = earlier.lost or first.turn == self._turn  # then the rest of its turn is yet to be sent again
        return Review(earlier, overtaken=any(one.turn != first.turn or not is_redone for one in later))

    async def is_unresolved(self, entry: RegisteredTool, checked: Checked) -> bool:
        """Whether this call was started before and not accounted for. Needs no history, unlike `load`."""
        claims = await self._store.run(self._store.ledger.claims, self._thread, True) if self._thread else []
        return any(claim.tool == entry.name and _matches(claim, checked) for claim in claims)

    def streak(self, entry: RegisteredTool, checked: Checked) -> int:
        """How many times in a row this very write has just started."""
        write, count = self._streak
        return count if count and entry.is_write and write == entry.name + checked.meaning else 0

    def count(self, entry: RegisteredTool, checked: Checked) -> None:
        self._count(entry.name + checked.meaning)

    def _count(self, write: str) -> None:
        self._streak = write, self._streak[1] + 1 if self._streak[0] == write else 1

    def still_running(self) -> Claim | None:
        """A write that its caller gave up on, or that another runner is making."""
        return next((claim for claim in self._loose if claim.state == "running"), None)

    def draft(self, call: Call, entry: RegisteredTool, checked: Checked, review: Review) -> Claim:
        earlier = None if review.overtaken else review.earlier
        key = earlier.key if earlier and _matches(earlier, checked) else secrets.token_hex(16)
        place = self._thread, call.slot, self.attempts(call)
        return Claim(*place, call.reply, self._turn, entry.name, checked.text, checked.meaning, key)

    async def claim(self, claim: Claim, review: Review, audit: Statement) -> bool:
        """False if another runner got there first."""
        settles = [review.earlier] if review.earlier else review.lost
        claim.under_way = claim.state == "running"
        self._latest[claim.reply, claim.slot] = claim
        if not await self._store.run(self._store.ledger.claim, claim, settles, audit):
            del self._latest[claim.reply, claim.slot]
            return False
        self._attempts[claim.slot] = claim.attempt + 1
        self._loose = [one for one in self._loose if not any(one.place == settled.place for settled in settles)]
        return True

    def ended(self, claim: Claim) -> None:
        claim.under_way = False
        self._loose = [one for one in self._loose if one.place != claim.place]
        if claim.state not in ("done", "settled") and self._thread:
            self._loose.append(claim)


def _matches(claim: Claim, checked: Checked) -> bool:
    return claim.args == checked.text or claim.meaning == checked.meaning  # a default may be new each time
