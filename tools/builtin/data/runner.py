"""Runs the data tools' work off the event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import CallContext, User
from toolrig.tools.util.concurrency import start_thread
from toolrig.tools.util.forks import PerProcess

if TYPE_CHECKING:
    from toolrig.tools.builtin.data.database import Database
    from toolrig.tools.builtin.data.engine import Engine

T = TypeVar("T")


class Runner:
    """Runs work on a thread, opening the database on first use, and stops it when the call is cancelled."""

    def __init__(self, workspace: Workspace, frames: Mapping[str, Any]) -> None:
        self._workspace, self._frames = workspace, frames

    async def __call__(self, call: CallContext | User | None, work: "Callable[[Engine, Session], T]") -> T:
        session = Session()
        job = start_thread(lambda: self._run(call, work, session))
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            start_thread(lambda: _stop(session, job))
            raise

    def _run(self, call: CallContext | User | None, work: "Callable[[Engine, Session], T]", session: Session) -> T:
        from toolrig.tools.builtin.data.engine import Engine

        database = _database.get()
        if isinstance(call, CallContext):
            engine = Engine(database, self._workspace.for_call(call), self._frames, call.language)
        else:
            engine = Engine(database, self._workspace.for_user(call), self._frames)
        return database.run(session, lambda: work(engine, session))


def _open() -> "Database":
    from toolrig.tools.builtin.data.database import Database

    return Database()


# One for all toolkits, so that the memory limit holds for the process and a new Agent finds its tables loaded.
_database = PerProcess(_open, lambda database: database.close())


def _stop(session: Session, job: Future[Any]) -> None:
    # An interrupt that falls between two statements is lost, so it is repeated.
    while not job.done():
        with contextlib.suppress(Exception):  # the connection may have just closed
            session.stop()
        wait([job], 0.05)
