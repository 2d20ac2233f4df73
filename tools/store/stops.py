"""Stopping a run from outside: from another task, OS thread or process."""

import asyncio
import math
import time
from typing import Any
from weakref import WeakKeyDictionary

from toolrig.tools.errors import RunCancelledError
from toolrig.tools.store.engines.base import Engine
from toolrig.tools.store.threads import Thread, Threads
from toolrig.tools.util.concurrency import post, start_thread
from toolrig.tools.util.forks import PerProcess

LOOK_SECONDS = 0.2
RELEASE_SECONDS = 5.0

_stops: PerProcess[dict[tuple[str, str], "Stop"]] = PerProcess(dict)  # by holder and thread
_looked: PerProcess[WeakKeyDictionary[Engine, float]] = PerProcess(WeakKeyDictionary)


class Stop:
    """Listens for a request to stop one hold on a thread. That ends `with stop:` with a `RunCancelledError`.

    Other processes ask through the store. One query looks for all of this process's runs, and a quick run causes none.
    """

    def __init__(self, threads: Threads, name: str) -> None:
        self.loop, self.is_requested = asyncio.get_running_loop(), False
        self._threads, self._key, self._holder = threads, (threads.engine.token, name), asyncio.current_task()
        self._working: asyncio.Task[Any] | None = None
        self._cancelled: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def listen(self) -> None:
        """Begin, now that the thread is held."""
        self._timer = self.loop.call_later(LOOK_SECONDS, self._tick)
        _stops.get()[self._key] = self

    @staticmethod
    def of(thread: Thread) -> "Stop | None":
        """That of the thread's runner, if it is in this process."""
        return _stops.get().get((thread.holder, thread.name))

    @property
    def is_stopping(self) -> bool:
        return self.is_requested or bool(self._holder and self._holder.cancelling())

    def request(self) -> None:
        """It may be called on any OS thread."""
        if not self.is_requested:
            self.is_requested = True
            post(self.loop, self._cancel)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (stops := _stops.get()).get(self._key) is self:
            del stops[self._key]

    def __enter__(self) -> None:
        if self.is_requested:
            raise self._error()
        self._working = asyncio.current_task()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._working, self._cancelled = self._cancelled, None, None
        if task and not task.uncancel() and kind is asyncio.CancelledError:
            raise self._error() from None

    def _cancel(self) -> None:
        if self._working and self._working.cancel():
            self._cancelled = self._working

    def _error(self) -> RunCancelledError:
        return RunCancelledError(f"The run of thread {self._key[1]} was cancelled.")

    def _tick(self) -> None:
        self._timer = self.loop.call_later(LOOK_SECONDS, self._tick)
        looked, engine = _looked.get(), self._threads.engine
        if time.monotonic() - looked.get(engine, -math.inf) > LOOK_SECONDS / 2:
            looked[engine] = math.inf  # for as long as the store takes to answer
            start_thread(self._look)

    def _look(self) -> None:
        holder, stops = self._key[0], _stops.get().copy()  # what is read now says nothing of a hold that begins later
        try:
            for name in self._threads.cancelled(holder):
                if stop := stops.get((holder, name)):
                    stop.request()
        finally:
            _looked.get()[self._threads.engine] = time.monotonic()


def stop_runs(threads: Threads, among: list[Thread]) -> bool:
    """Stop those that run, if any, and wait until they have let go. One whose event loop is blocked does so later."""
    runs = [one for one in among if one.status == "running" and threads.cancel(one)]
    for local in filter(None, map(Stop.of, runs)):
        local.request()
    deadline = time.monotonic() + RELEASE_SECONDS
    for run in runs:
        if (stop := Stop.of(run)) and stop.loop is _running_loop():
            continue  # waiting would block that very loop
        while (now := threads.get(run.name)) and now.status == "running" and now.ending and time.monotonic() < deadline:
            time.sleep(0.01)
    return bool(runs)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
