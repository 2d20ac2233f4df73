"""The records of runs, in SQLite or PostgreSQL. Methods are sync; async code calls them through `Store.run`."""

import contextlib
import os
import time
from datetime import timedelta
from pathlib import Path
from weakref import WeakValueDictionary

from toolrig.tools.environment import extra
from toolrig.tools.errors import ConfigError, ThreadBusyError, ThreadNotFoundError
from toolrig.tools.store.approvals import Questions
from toolrig.tools.store.audit import Audit, AuditEntry, appending
from toolrig.tools.store.belongings import Belongings
from toolrig.tools.store.contents import Contents
from toolrig.tools.store.engines.base import Engine, Statement
from toolrig.tools.store.engines.sqlite import Sqlite
from toolrig.tools.store.ledger import Ledger
from toolrig.tools.store.mending import let_go
from toolrig.tools.store.retention import Retention
from toolrig.tools.store.threads import Thread, Threads

DEFAULT_STORE = ".toolrig/runs.db"

_TABLES = ("threads", "request_ids", "ledger", "approvals", "results", "steps", "links", "images", "audit")
# A program that makes an agent for each request must not make a pool of connections for each.
_SERVERS: WeakValueDictionary[str, Engine] = WeakValueDictionary()


class Store:
    """A SQLite path, ":memory:" or a PostgreSQL URL. Nothing is opened until it is used."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.engine = engine = _engine(os.fspath(location))
        self.run = engine.run
        self.threads = Threads(engine)
        self.ledger = Ledger(engine)
        self.questions = Questions(engine)
        self.belongings = Belongings(engine)
        self.contents = Contents(engine, self.belongings)
        self.audit = Audit(engine)
        self.retention = Retention(self.threads, self.ledger, self.questions)

    def family(self, name: str) -> list[Thread]:
        """The thread of that name or, if it is another graph's, the threads of that graph's nodes."""
        if not (found := [thread] if (thread := self.threads.get(name)) else self.threads.parts_of(name)):
            raise ThreadNotFoundError(f"There is no thread named {name}.")
        return found

    def prune(self, older_than: timedelta | float, owner: str | None = None) -> list[str]:
        """Delete the idle threads, of one user or of all, and return their names."""
        deleted = []
        for thread in self.retention.old(older_than, owner):
            with contextlib.suppress(ThreadBusyError):  # a message has come meanwhile
                self.delete_thread(thread)
                deleted.append(thread.name)
        return deleted

    def delete_thread(self, thread: Thread, by: str | None = None) -> None:
        """Delete all that is kept of a thread and of its parts. The audit trail keeps one line, which says so."""
        trace = AuditEntry(time.time(), thread.name, "deleted", requester=by or thread.owner)
        self._erase(thread, appending([trace]))
        self.belongings.sweep()

    def _erase(self, thread: Thread, *also: Statement) -> None:
        self.threads.hold(thread, "erase")
        try:
            for part in self.threads.parts_of(thread.name):
                self._erase(part)
            deletions = [(f"DELETE FROM toolrig_{table} WHERE thread = ?", [[thread.name]]) for table in _TABLES]
            self.engine.erase_thread(thread.name, [*deletions, *self.belongings.giving_up(thread.name), *also])
        finally:
            self.threads.save(thread, release=True)

    def close(self) -> None:
        self.engine.close()


def _engine(location: str) -> Engine:
    scheme, is_url, _ = location.partition("://")
    if is_url and scheme.partition("+")[0] in ("postgresql", "postgres"):
        with extra("postgres"):
            from toolrig.tools.store.engines.postgres import Postgres
        return _SERVERS.setdefault(location, Postgres(location.replace(scheme, "postgresql", 1), let_go))
    if is_url or not location:
        raise ConfigError(f'A store is a file path, ":memory:" or a postgresql:// URL, not {scheme + is_url!r}.')
    return Sqlite(None if location == ":memory:" else Path(location).expanduser().absolute(), let_go)
