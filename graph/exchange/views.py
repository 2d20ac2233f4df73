"""How much of a thread a model is sent. A view is kept in the thread's record, and the messages stay whole.

A view holds only for the very messages that it was made from. So after a rewind, a fork or an edit, the latest one that
still fits is used, and no summary speaks of what the history no longer has.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import meta
from toolrig.tools.store.threads import Memo
from toolrig.tools.util.serialise import to_json

KEPT = 16

Essence = tuple[str, str, str]


class View(NamedTuple):
    """Its fields are part of the stored format.

    Attributes:
        summarised, summary: The position before which a summary stands for the messages, and its handle.
        moved: The position before which results are replaced by their handles.
        clipped, clip: The position before which the other results, and documents, show only so many characters.
        made_at: How long the history was when the view was made.
    """

    summarised: int = 0
    summary: str = ""
    moved: int = 0
    clipped: int = 0
    clip: int = 0
    made_at: int = 0
    fingerprint: str = ""

    @property
    def reach(self) -> int:
        return max(self.summarised, self.moved, self.clipped)


def essence(message: Any) -> Essence:
    """What a model could be sent of a message, as it is now. The message itself can be changed in place."""
    kind, content = message.type, message.content
    if kind == "ai":
        more = (message.tool_calls or message.additional_kwargs) and (message.tool_calls, message.additional_kwargs)
    else:
        more = message.tool_call_id if kind == "tool" else meta(message).get("tables")
    text = content if isinstance(content, str) else to_json(content)
    return kind, text, more if isinstance(more, str) else to_json(more) if more else ""


def view_for(memo: Memo, essences: Sequence[Essence]) -> View:
    for view in map(View._make, reversed(memo.get("views", ()))):
        if view.reach <= len(essences) and view.fingerprint == _fingerprint(essences[: view.reach]):
            return view
    return View()


def adopt(memo: Memo, view: View, messages: Sequence[BaseMessage]) -> None:
    view = view._replace(made_at=len(messages), fingerprint=_fingerprint(list(map(essence, messages[: view.reach]))))
    views = memo.get("views", [])
    if views and View._make(views[-1])[:2] == view[:2] and len(views) >= KEPT:  # summaries cost more to make again
        views = views[:-1]
    memo["views"] = [*views[1 - KEPT :], list(view)]


def _fingerprint(essences: Sequence[Essence]) -> str:
    """A program's instructions are always sent, so they may change."""
    text = to_json([one[0] == "system" or one for one in essences])
    return hashlib.sha256(text.encode()).hexdigest()[:24]
