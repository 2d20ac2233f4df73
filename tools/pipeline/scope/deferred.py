"""Calls that wait on while their thread goes on."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import meta
from toolrig.tools.store.threads import DeferredCall, Memo


class DeferredCalls:
    """A thread's deferred calls, oldest first. Each stays until the history has told the model how it ended.

    Attributes:
        ended: By slot, those that have a result now, with the tool's name if it did not succeed.
        is_reviewed: This invocation has run those that can go on.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self.ended: dict[str, str] = {}
        self.is_reviewed = False

    def __iter__(self) -> Iterator[DeferredCall]:
        return iter(self._memo.get("deferred", ()))

    def __bool__(self) -> bool:
        return bool(self._memo.get("deferred"))

    def waiting(self) -> list[DeferredCall]:
        return [one for one in self if one["slot"] not in self.ended]

    def before(self, reply: str) -> list[DeferredCall]:
        """Those of earlier replies than this one."""
        return list(takewhile(lambda one: one["reply"] != reply, self))

    def keep(self, calls: list[DeferredCall]) -> None:
        self._memo["deferred"] = calls

    def lost(self, history: Sequence[BaseMessage]) -> dict[str, bool]:
        """For each call that was ever deferred, whether the thread has lost track of it. Its reply cannot tell."""
        if "deferred" not in self._memo:
            return {}
        said = (meta(message) for message in history)
        lost = {slot: "waiting" in notes for notes in said if (slot := notes.get("waiting") or notes.get("late"))}
        return lost | {one["slot"]: False for one in self}
