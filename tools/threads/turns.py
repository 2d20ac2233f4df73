"""Taking a user's message as a thread's turn."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.prompts import language_of
from toolrig.tools.calls import is_from_user, meta
from toolrig.tools.definition.context import User
from toolrig.tools.pipeline.provenance import inherit_mark
from toolrig.tools.pipeline.scope import Scope, Told
from toolrig.tools.pipeline.scope.ledger import LedgerView
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.threads.session import Session


def turn_scope(session: Session, messages: list[BaseMessage], start: int, context: Any) -> Scope:
    """The scope for the calls that follow from the user's message at `start`."""
    scope, requester, user = session.scope, session.memo.get("requester"), session.place.user
    if not (user and requester and user.id == requester["id"]):
        user = User(**requester) if requester else None
    language = language_of(next((str(one.text) for one in messages if is_from_user(one)), ""))
    turn = str(messages[start].id) if start >= 0 else ""
    return replace(
        scope,
        tools=replace(scope.tools, user=user, language=language),
        ledger=LedgerView(scope.store, scope.thread, turn, scope.deferred.lost(messages)),
        told=Told({caution for one in messages for caution in meta(one).get("cautions", ())}),
        context=context,
    )


async def accept(session: Session, messages: list[BaseMessage], start: int) -> bool:
    """Make the user's message at `start` the thread's turn. False if it is so already."""
    memo, message, user = session.memo, messages[start], session.place.user
    if message.id == memo.get("turn"):
        return False
    if session.is_owner:
        memo["requester"] = user.model_dump(mode="json") if user else None
    memo.update({"turn": str(message.id), "counted_from": start, "asked": "", "approver": None})
    if not session.place.visit:
        memo["decided"] = []
    session.thread.title = session.thread.title or visible(" ".join(message.text[:200].split()))[:80]
    await inherit_mark(session.scope, messages)
    return True
