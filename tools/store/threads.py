"""Threads: who owns each, who runs it, and where it stands."""

import json
import time
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from toolrig.tools.errors import ConfigError, ThreadAccessError, ThreadBusyError
from toolrig.tools.store.engines.base import Engine, Row, Statement

Status = Literal["done", "waiting", "running", "stopped"]
Ending = Literal["", "cancel", "erase"]

_IS_WHOLE = "(parent = '' OR NOT EXISTS (SELECT 1 FROM toolrig_threads above WHERE above.thread = own.parent))"
_COLUMNS = "thread, owner, holder, status, reason, source, title, memo, updated, parent, ending"


class DeferredCall(TypedDict):
    """A call that waits on while its thread goes on. It is part of the stored format.

    Attributes:
        requester, tools: The user of its turn, and the tools that its turn was limited to.
        traces: Hashes of what it is and of what it is about, by which a later call is known to repeat or follow it.
    """

    id: str
    name: str
    args: Any
    slot: str
    reply: str
    requester: dict[str, Any] | None
    tools: list[str] | None
    traces: list[str]


class Memo(TypedDict, total=False):
    """What the runner keeps from one run to the next, out of any client's reach. It is part of the stored format.

    Attributes:
        key: Seals each reply's calls as the model's own.
        turn, requester: The id of the latest user message that was accepted, and who sent it.
        counted_from: The position of the first message that counts against the budgets.
        bookmark: The ids of the history's first and last messages when it was last seen, and its length.
        visit: For a node of another graph, that graph's step when it last came here.
        hosted: Its messages are in the checkpoints of somebody else's graph.
        asked: Names the interrupt that showed the open questions.
        shown: The ids of the questions for approvers that interrupts have shown since one of them last decided.
        deferred: The calls that later messages have passed.
        decided: Fingerprints of the approvals since the user's message, to know a repeated one.
        approver: Who made the latest decision since then, if it was not the thread's owner.
        bound: The tools that a search has added to the requests.
        views: The ways in which the history has been shortened for the model, the latest last.
        unbilled: What summaries have spent that no reply accounts for yet.
        unseen: Names the images and files that a provider has refused.
        withheld, bare: The ids of the messages whose content, or whose reasoning, a provider has refused.
    """

    key: str
    turn: str
    requester: dict[str, Any] | None
    counted_from: int
    bookmark: tuple[str, str, int]
    visit: int
    hosted: bool
    asked: str
    shown: list[str]
    deferred: list[DeferredCall]
    decided: list[str]
    approver: str | None
    bound: list[str]
    views: list[list[Any]]
    unbilled: dict[str, Any]
    unseen: list[str]
    withheld: list[str]
    bare: list[str]


@dataclass
class Thread:
    """A thread's record.

    Attributes:
        name: What `thread=` takes.
        title: The start of its first message.
        updated: When it was last run, in seconds since the epoch.
        untrusted_by: The first untrusted tool whose text entered the thread, if any.
        parent: The thread that this one is a part of, as a sub-agent's or a graph node's.
        ending: Why its latest hold is to end soon, if it is.
    """

    name: str
    owner: str | None = None
    holder: str = field(default="", repr=False)
    status: Status = "done"
    reason: str = ""
    untrusted_by: str = ""
    title: str = ""
    memo: Memo = field(default_factory=lambda: Memo(), repr=False)
    updated: float = 0.0
    parent: str = ""
    ending: Ending = field(default="", repr=False)

    @property
    def is_half_erased(self) -> bool:
        return self.ending == "erase" and self.reason == "crash"

    def is_open_to(self, user: str | None) -> bool:
        """A thread that a user started is that user's alone. One started with no user is open."""
        return self.owner in (None, user)

    def check_open_to(self, user: str | None) -> None:
        if not self.is_open_to(user):
            raise ThreadAccessError(f"Thread {self.name} belongs to another user.")


@dataclass
class Threads:
    engine: Engine

    def get(self, name: str) -> Thread | None:
        rows = self.engine.query(f"SELECT {_COLUMNS} FROM toolrig_threads WHERE thread = ?", _checked(name))
        return self._thread(rows[0]) if rows else None

    def recent(self, limit: int = 50, owner: str | None = None) -> list[Thread]:
        """The latest threads: of one user, of nobody with "", or of all with None. Parts of threads are left out."""
        where, values = ("", []) if owner is None else ("AND coalesce(owner, '') = ?", [owner])
        sql = f"SELECT {_COLUMNS} FROM toolrig_threads own WHERE {_IS_WHOLE} {where} ORDER BY updated DESC LIMIT ?"
        return [self._thread(row) for row in self.engine.query(sql, *values, limit)]

    def untouched(self, since: float, owner: str | None) -> list[str]:
        """The names of the threads, of one user or of all, that nobody has held since then, or only to erase them."""
        where, values = ("", []) if owner is None else ("AND owner = ?", [owner])
        sql = f"SELECT thread FROM toolrig_threads own WHERE (updated <= ? OR ending = 'erase') AND {_IS_WHOLE} {where}"
        return [name for (name,) in self.engine.query(f"{sql} ORDER BY updated", since, *values)]

    def has_calls_since(self, name: str, since: float) -> bool:
        """A direct call uses a thread without holding it."""
        return bool(self.engine.query("SELECT 1 FROM toolrig_audit WHERE thread = ? AND time > ? LIMIT 1", name, since))

    def parts_of(self, parent: str) -> list[Thread]:
        sql = f"SELECT {_COLUMNS} FROM toolrig_threads WHERE parent = ? AND parent != ''"
        return [self._thread(row) for row in self.engine.query(sql, parent)]

    def open(self, name: str, owner: str | None, parent: str = "") -> Thread:
        """The thread, which is created for this owner if it is new."""
        while not (thread := self.get(name)):
            self.engine.execute(
                f"INSERT INTO toolrig_threads ({_COLUMNS}) VALUES (?, ?, '', 'done', '', '', '', '{{}}', ?, ?, '') "
                "ON CONFLICT DO NOTHING",
                *(name, owner, time.time(), parent),
            )
        return thread

    def hold(self, thread: Thread, ending: Ending = "") -> None:
        """Become the thread's one runner, if it is still as it was read. A dead process's hold does not count."""
        token, mine = self.engine.announce(), object()
        if thread.status != "running" and self.engine.active.setdefault(thread.name, mine) is mine:
            taken = 0
            try:
                taken = self.engine.execute(
                    "UPDATE toolrig_threads SET holder = ?, updated = ?, ending = ? "
                    "WHERE thread = ? AND holder = ? AND updated = ?",
                    *(token, time.time(), ending, thread.name, thread.holder, thread.updated),
                )
            finally:
                if not taken:
                    del self.engine.active[thread.name]
            if taken:
                return
        raise ThreadBusyError(f"Thread {thread.name} is busy: another run holds it. Try again when that has ended.")

    def save(self, thread: Thread, release: bool = False, *also: Statement) -> None:
        token = self.engine.token
        columns = "holder = ?, status = ?, reason = ?, title = ?, memo = ?, updated = ?"
        values = ("" if release else token, thread.status, thread.reason, thread.title, json.dumps(thread.memo))
        sql = f"UPDATE toolrig_threads SET {columns} WHERE thread = ? AND holder = ?"
        try:
            self.engine.write((sql, [(*values, time.time(), thread.name, token)]), *also)
        finally:
            if release:
                self.engine.active.pop(thread.name, None)

    def cancel(self, thread: Thread) -> bool:
        """Ask the thread's runner to stop. False if it has let go already."""
        sql = "UPDATE toolrig_threads SET ending = 'cancel' WHERE thread = ? AND holder = ? AND ending != 'erase'"
        return bool(self.engine.execute(sql, thread.name, thread.holder))

    def cancelled(self, holder: str) -> list[str]:
        """The names of the threads that this process has been asked to stop."""
        sql = "SELECT thread FROM toolrig_threads WHERE ending = 'cancel' AND holder = ?"
        return [name for (name,) in self.engine.query(sql, holder)]

    def mark_untrusted(self, name: str, source: str) -> None:
        self.engine.execute("UPDATE toolrig_threads SET source = ? WHERE thread = ? AND source = ''", source, name)

    def bind_request(self, request: str, thread: str, digest: str) -> tuple[str, str]:
        """The thread and message that a request id belongs to: these, if the id is new."""
        self.engine.execute(
            "INSERT INTO toolrig_request_ids VALUES (?, ?, ?) ON CONFLICT DO NOTHING", request, _checked(thread), digest
        )
        ((thread, digest),) = self.engine.query(
            "SELECT thread, digest FROM toolrig_request_ids WHERE request = ?", request
        )
        return thread, digest

    def _thread(self, row: Row) -> Thread:
        thread = Thread(*row)
        thread.memo = json.loads(row[7])
        if self.engine.holds(thread.holder, thread.name):
            thread.status, thread.reason = "running", ""
        elif thread.holder:
            thread.status, thread.reason = "stopped", "crash"
        return thread


def _checked(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 256 or not name.isprintable():
        raise ConfigError(f"A thread's name is 1 to 256 printable characters, not {name!r:.80}.")
    return name
