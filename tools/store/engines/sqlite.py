"""The store in a SQLite file, or in memory."""

import contextlib
import random
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from toolrig.tools.errors import StoreError
from toolrig.tools.store.engines.base import Chore, Engine, Row, Statement, T
from toolrig.tools.store.engines.sqlite_file import SqliteFile
from toolrig.tools.util.forks import PerProcess
from toolrig.tools.util.pausing import is_on_loop, pause, run_pausable

BUSY_SECONDS = 30.0

# The tables in which a thread can be large: the column that names it, and how many rows to delete at a time.
_BULKY = {
    "checkpoints": ("thread_id", 500),
    "writes": ("thread_id", 500),
    "toolrig_results": ("thread", 4),
    "toolrig_images": ("thread", 4),
}
# For the files of stores in memory, whose results can outlive them.
_scratch = PerProcess(lambda: Path(tempfile.mkdtemp(prefix="toolrig-")), partial(shutil.rmtree, ignore_errors=True))


class Sqlite(Engine):
    """One connection for each process, which shows that it lives by holding a lock file.

    A commit takes less time than a hop to another thread, so with `inline` it runs on the event loop. Whoever finds
    the database busy pauses, with nothing held, so neither the loop nor a reader waits with it.
    """

    def __init__(self, path: Path | None, mend: Chore) -> None:
        self.path = path
        # A server written in C forks with no warning, and then the child has to shed the connection.
        self._file = PerProcess(partial(SqliteFile, path), SqliteFile.close, SqliteFile.disconnect if path else None)
        super().__init__(self._file, mend)

    @contextlib.contextmanager
    def connection(self, start: Callable[[sqlite3.Connection], T]) -> Iterator[tuple[sqlite3.Connection, T]]:
        """The connection, and the value of `start`, which is tried again for as long as the database is busy."""
        try:
            file = self._file.get()
            started = self._take(file, start)
            try:
                yield started
            finally:
                file.lock.release()
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store {self.path or ':memory:'} cannot be used: {error}") from error

    def _take(self, file: SqliteFile, start: Callable[[sqlite3.Connection], T]) -> tuple[sqlite3.Connection, T]:
        waited = 0.0
        while True:
            if file.lock.acquire(blocking=not is_on_loop()):
                try:
                    return (connection := file.connection()), start(connection)
                except BaseException as error:
                    file.lock.release()
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or waited >= BUSY_SECONDS:
                        raise
            since = time.monotonic()
            pause(min(0.001 + waited / 10, 0.05) * random.uniform(0.5, 1))
            waited += time.monotonic() - since

    def query(self, sql: str, *parameters: Any) -> Sequence[Row]:
        with self.connection(lambda connection: connection.execute(sql, parameters).fetchall()) as (_, rows):
            return rows

    def _write(self, statements: Sequence[Statement], durable: bool) -> int:
        def transact(connection: sqlite3.Connection) -> list[int]:
            if durable:
                connection.execute("PRAGMA synchronous = FULL")
            try:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    return [connection.executemany(sql, rows).rowcount if rows else 0 for sql, rows in statements]
            finally:
                if durable:
                    connection.execute("PRAGMA synchronous = NORMAL")

        with self.connection(transact) as (_, counts):
            return counts[0]

    async def run(self, function: Callable[..., T], /, *args: Any) -> T:
        return await (run_pausable(function, *args) if self.inline else super().run(function, *args))

    def announce(self) -> str:
        with self.connection(bool):
            file = self._file.get()
            if self.path and not (file.life and Path(file.life.lock_file).exists()):
                file.life = file.life or self._life(file.token)
                file.life.release()
                file.folder()
                file.life.acquire()
        return file.token

    def is_alive(self, token: str) -> bool:
        lock = self._life(token)
        for _ in range(5):  # another prober may have it for an instant
            with contextlib.suppress(Timeout):
                lock.acquire(blocking=False)
                lock.release()
                with contextlib.suppress(OSError):
                    Path(lock.lock_file).unlink()
                return False
            pause(0.004)
        return True

    def erase_thread(self, thread: str, statements: Sequence[Statement]) -> None:
        """SQLite has one writer at a time, so a large thread goes in pieces, with room for others in between."""
        tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")}
        for table in filter(tables.__contains__, _BULKY):
            column, most = _BULKY[table]
            piece = f"SELECT rowid FROM {table} WHERE {column} = ? LIMIT {most}"
            since = time.monotonic()
            while self.execute(f"DELETE FROM {table} WHERE rowid IN ({piece})", thread) == most:
                pause(min(time.monotonic() - since, 0.1))
                since = time.monotonic()
        self.write(*statements)
        try:
            _empty_log(self)
        except StoreError:
            self.later(_empty_log)

    def folder(self) -> Path:
        return self._file.get().folder() if self.path else _subfolder(_scratch.get(), self.token)

    def _life(self, token: str) -> Any:
        return FileLock(self.folder() / f"{token}.lock", thread_local=False)


def _empty_log(engine: Sqlite) -> None:
    """The write-ahead log holds copies of deleted rows."""
    ((busy, _, _),) = engine.query("PRAGMA wal_checkpoint(TRUNCATE)")
    if busy:
        raise StoreError("Another connection is using the log.")


def _subfolder(parent: Path, name: str) -> Path:
    (parent / name).mkdir(parents=True, exist_ok=True)
    return parent / name
