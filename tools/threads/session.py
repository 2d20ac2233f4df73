"""One runner's hold on a thread."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import turn_start
from toolrig.tools.definition.context import User, id_of
from toolrig.tools.errors import ThreadBusyError
from toolrig.tools.pipeline.decide import may_decide
from toolrig.tools.pipeline.scope import ENCLOSING, Scope
from toolrig.tools.pipeline.scope.questions import OpenQuestions
from toolrig.tools.registry import Registry
from toolrig.tools.store import Store
from toolrig.tools.store.approvals import Question
from toolrig.tools.store.started import is_writing
from toolrig.tools.store.stops import Stop
from toolrig.tools.store.threads import Memo, Status, Thread

QUEUE_SECONDS = 600
LINGER_SECONDS = 3.0  # how long a stopped run's caller waits for a write that is under way
WRITE_SECONDS = 30.0  # and how long, from that write's start, the thread's next run does
_STOPPED = ("interrupted", "cancelled")
_VISIT = re.compile(r"@[0-9a-f]{8}(?=(\+\d+)?$)")
_CUT_SHORT = ("crash", "model_error", *_STOPPED)


class Visit(NamedTuple):
    """How another graph has come to a node.

    Attributes:
        step: Its count of steps, if it keeps checkpoints.
        back_to: If it was sent back to an earlier checkpoint, the time of that.
        is_resumed: It goes on with this very node.
        turn: The id of the latest user message that it hands over, if that has one.
    """

    step: int | None
    back_to: float | None
    is_resumed: bool
    turn: str | None

    def follows(self, part: Thread) -> bool:
        """Whether no user has written since the graph was at another node. New input takes it two steps."""
        is_near = bool(self.step) and 0 <= (self.step or 0) - part.memo.get("visit", 0) <= 2
        return is_near or (self.turn is not None and self.turn == part.memo.get("turn"))


class Place(NamedTuple):
    """The thread that an invocation belongs to, and who makes it. A `parent` is a thread that this one is part of."""

    thread: str
    user: User | None = None
    parent: str = ""
    visit: Visit | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Session:
    """A thread, while this runner holds it.

    Attributes:
        scope: Its user is the turn's requester, who may not be the one who invokes.
        is_owner: The thread is open to the user who invokes.
        stopped_by: Why the thread's last run stopped, if it did.
        waited: Another runner held the thread first.
        stop: Work that a cancellation from outside is to end runs in `with stop:`.
    """

    place: Place
    thread: Thread
    scope: Scope
    is_owner: bool
    stopped_by: str
    waited: bool
    stop: Stop

    @property
    def store(self) -> Store:
        return self.scope.store

    @property
    def memo(self) -> Memo:
        return self.thread.memo

    def end(self, status: Status, reason: str = "") -> None:
        """Say how the run stands if it ends now."""
        self.thread.status, self.thread.reason = status, reason

    async def save(self) -> None:
        await self.store.run(self.store.threads.save, self.thread)

    async def forget_questions(self) -> None:
        """Those of this thread's calls, and of its sub-agents', except for the calls that are still deferred."""
        scope = self.scope
        if scope.deferred:
            scope.deferred.keep(scope.deferred.waiting())
        slots = {one["slot"] for one in scope.deferred}
        over = [
            one for one in scope.questions if (one.asker == scope.thread if scope.via else one.top_slot not in slots)
        ]
        await self.drop_questions(over)

    async def drop_questions(self, questions: Sequence[Question]) -> None:
        """Those that are still open are withdrawn: the history has gone on without their calls."""
        for one in questions:
            if one.decision is None:
                detail = "Withdrawn. The thread went on without it."
                self.scope.audit("decision", one.pending.tool, one.pending.args, detail, outcome="reject")
        await self.scope.questions.forget(questions)

    def bookmark(self, messages: Sequence[BaseMessage]) -> None:
        """Note where the history stands, for `follow` to compare."""
        first = next((one.id for one in messages if one.type != "system"), "")
        self.memo["bookmark"] = str(first), str(messages[-1].id) if messages else "", len(messages)

    async def follow(self, messages: Sequence[BaseMessage], was_edited: bool = False) -> None:
        """Take up a history that may have changed since it was last seen.

        If it went back, the writes that it lacks may be sent again, and the ledger guards against that. If it was
        shortened, the conversation has moved on from them, so the same write is now a new one.
        """
        memo, ids = self.memo, [message.id for message in messages]
        first, last, length = memo.get("bookmark") or ("", memo.get("turn", ""), 0)
        place = ids.index(last) + 1 if last in ids else 0
        if last and not (place and place >= length):
            memo["counted_from"] = min(memo.get("counted_from", 0), max(turn_start(messages), 0))
            has_past = any(one.type != "system" for one in messages[: max(turn_start(messages), 0)])
            is_replaced = first not in ids and (was_edited or (has_past and self.stopped_by not in _CUT_SHORT))
            if place or is_replaced or self._is_later_visit():
                await self.store.run(self.store.ledger.settle_all_but, self.thread.name, set(ids))
        if (visit := self.place.visit) and visit.step is not None:
            memo["visit"] = visit.step
        self.bookmark(messages)

    def _is_later_visit(self) -> bool:
        """A graph that has moved on may give its node any history."""
        visit = self.place.visit
        return (
            visit is not None and not visit.back_to and (visit.step is None or visit.step > self.memo.get("visit", 0))
        )


@contextlib.asynccontextmanager
async def hold(
    registry: Registry,
    place: Place,
    *,
    store: Store | None = None,
    queue: bool = False,
    sends_message: bool = False,
    **scope: Any,
) -> AsyncIterator[Session]:
    """Be the thread's one runner. If it is busy, raise or, with `queue`, wait. `scope` has fields for the `Scope`."""
    store, deadline, waited = store or registry.store, time.monotonic() + QUEUE_SECONDS, False
    scope["store"] = store
    parts = await store.run(store.threads.parts_of, place.parent) if place.visit else []
    place = _for_requester(place, place.visit, parts) if place.visit else place
    taken: list[Session] = []  # a cancellation does not stop the taking, so the release must not depend on its return
    stop = Stop(store.threads, place.thread)

    def take() -> None:
        taken.append(_take(registry, place, sends_message, waited, stop, scope))

    try:
        while not taken:
            try:
                await store.run(take)
            except ThreadBusyError:
                if time.monotonic() > deadline or not (queue or await _is_letting_go(store, place.thread)):
                    raise
                waited = True
                await asyncio.sleep(0.1 if queue else 0.01)
        stop.listen()
        if taken[0].stopped_by in _STOPPED:
            await _let_writes_end(taken[0])
        if place.visit:
            await _join(taken[0], place.visit, parts)
        async with _inside_tool(taken[0]):
            yield taken[0]
    finally:
        for session in taken:
            await _release(session)


async def _is_letting_go(store: Store, name: str) -> bool:
    """Whether a busy thread is about to be free: its run is being stopped, or it is being deleted."""
    await asyncio.sleep(0.01)  # a stream that was only dropped is closed by the loop
    thread = await store.run(store.threads.get, name)
    if not thread or thread.status != "running":
        return not thread or thread.reason in _STOPPED or bool(thread.ending)
    return bool(thread.ending or ((stop := Stop.of(thread)) and stop.is_stopping))


async def _let_writes_end(session: Session) -> None:
    """What a stopped run left under way comes first, so that this run goes on from its result."""
    store, name = session.store, session.thread.name
    while not session.stop.is_requested and await store.run(is_writing, store, name, time.time() - WRITE_SECONDS):
        await asyncio.sleep(0.05)


async def _release(session: Session) -> None:
    store, scope = session.store, session.scope
    if session.stop.is_requested and session.thread.reason == "interrupted":
        session.end("stopped", "cancelled")
    try:
        await store.run(store.threads.save, session.thread, True, scope.trail.take())
    finally:
        session.stop.close()
    deadline = time.monotonic() + LINGER_SECONDS  # they may need what the caller is about to close
    while not all(write.done() for write in scope.finishing) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def _inside_tool(session: Session) -> AsyncIterator[None]:
    """An agent that a tool runs has read what the tool's own thread has, and the other way round."""
    scope, enclosing = session.scope, ENCLOSING.get()
    if enclosing:
        await scope.mark.set(scope.mark.untrusted_by or enclosing.batch.scope.mark.untrusted_by)
    yield
    if enclosing and not scope.via:
        enclosing.left_waiting[scope.thread] = scope.questions


async def _join(session: Session, visit: Visit, parts: list[Thread]) -> None:
    """A graph's nodes hand each other text whether or not they share messages, and they share its client."""
    for part in parts:
        await session.scope.mark.set(part.untrusted_by)
    if visit.back_to and "turn" not in session.memo:  # a node deep in a graph has a new thread at each visit
        node = _VISIT.sub("", session.thread.name)
        earlier = [part.name for part in parts if _VISIT.sub("", part.name) == node]
        await session.store.run(session.store.ledger.inherit, session.thread.name, earlier, visit.back_to)
    if session.thread.status != "waiting":
        session.memo["decided"] = list(
            {one for part in filter(visit.follows, parts) for one in part.memo.get("decided", ())}
        )


def _for_requester(place: Place, visit: Visit, parts: list[Thread]) -> Place:
    """When an approver has resumed a graph, its later nodes still act for the user who asked."""
    if place.user and not any(part.name == place.thread and part.status == "waiting" for part in parts):
        for part in filter(visit.follows, parts):
            if part.memo.get("approver") == place.user.id and (requester := part.memo.get("requester")):
                return place._replace(user=User(**requester))
    return place


def _take(
    registry: Registry, place: Place, sends_message: bool, waited: bool, stop: Stop, fields: dict[str, Any]
) -> Session:
    store, user = fields["store"], place.user
    while (thread := store.threads.open(place.thread, id_of(user), place.parent)).is_half_erased:
        store.delete_thread(thread)
    if sends_message:
        thread.check_open_to(id_of(user))
    questions = OpenQuestions(thread.name, store, check_access(store, thread, user))
    requester = User(**stored) if (stored := thread.memo.get("requester")) else None
    if user and requester and user.id == requester.id:
        requester = user  # whose permissions may have changed since
    scope = registry.scope(requester, thread, **{"questions": questions, **fields})
    thread.memo.setdefault("key", secrets.token_hex(16))
    store.threads.hold(thread)
    return Session(place, thread, scope, thread.is_open_to(id_of(user)), thread.reason, waited, stop)


def check_access(store: Store, thread: Thread, user: User | None) -> list[Question]:
    """The thread's questions. Beside its owner, only somebody who can decide one of them gets in."""
    questions = store.questions.of(thread.name) if thread.status != "done" else []
    if not any(may_decide(question.pending, user, False) for question in questions):
        thread.check_open_to(id_of(user))
    return questions
