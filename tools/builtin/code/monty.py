"""The default sandbox: pydantic-monty's interpreter, in a new process for each run.

Monty is driven from a Python thread. Its async interface answers from threads of its own, and one that still holds
the interpreter as Python exits aborts the process.
"""

import asyncio
import contextlib
import importlib.util
import math
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import pydantic_monty
from tzlocal import get_localzone_name

from toolrig.tools.builtin.code.job import MAX_OUTPUT, MAX_TOOL_CALLS, CallFailedError, Job, Outcome, too_much_output
from toolrig.tools.errors import ToolArgumentError, ToolExecutionError
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.forks import PerProcess

_MAX_NESTING = 100
_SUBSET = (
    "This is a subset of Python 3.14 with math, json, re, datetime, collections, itertools, statistics, decimal, "
    "functools, random and csv. It has no files, numpy, pandas, io, string, operator, `yield`, `del` or subclasses of "
    "built-in types. Call tools with no import and no await."
)
_IMPORTED_BY = os.getpid()


def _load() -> Any:
    """Monty's library starts its threads once, and a fork leaves them behind. So a child loads a copy of it."""
    library = pydantic_monty._monty
    if os.getpid() == _IMPORTED_BY:
        return library
    with tempfile.TemporaryDirectory() as folder:
        spec = importlib.util.spec_from_file_location(library.__name__, shutil.copy(library.__file__, folder))
        assert spec
        assert spec.loader
        copy = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(copy)
    return copy


_library = PerProcess(_load)


async def run(job: Job) -> Outcome:
    running = _Run(job, asyncio.get_running_loop())
    try:
        return await in_thread(running.outcome)
    finally:
        running.stop()


class _Run:
    def __init__(self, job: Job, loop: asyncio.AbstractEventLoop) -> None:
        self._job, self._loop = job, loop
        self._stopped = threading.Event()
        self._undo: dict[str, Callable[[], object]] = {}

    def stop(self) -> None:
        self._stopped.set()
        for undo in list(self._undo.values()):
            with contextlib.suppress(OSError):
                undo()

    def outcome(self) -> Outcome:
        job, monty = self._job, _library.get()
        limits = {
            "max_feed_duration_secs": job.seconds,
            "max_total_sleep_secs": job.seconds,
            "max_memory": job.memory_mb * 2**20,
            "max_suspensions": 3 * MAX_TOOL_CALLS,
        }
        clock = {"timezone": get_localzone_name() or "utc", "sleep_system_max": math.inf}
        try:
            with monty.Monty() as pool, pool.checkout(limits=limits, os_policy=clock) as session:
                self._undo["worker"] = partial(os.kill, session.worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                try:
                    return Outcome(_plain(self._value(monty, session)))
                finally:
                    self._undo.clear()
        except monty.MontyError as error:
            raise self._typed(monty, error) from None

    def _value(self, monty: Any, session: Any) -> Any:
        """Stepping by hand lets a failure of the run's own, such as a limit, end it past the code's `except`."""
        names = {name: _named(name) for name in self._job.functions}
        step = None
        while not self._stopped.is_set():
            if step is None:
                step = session.feed_start(self._job.code, external_lookup=names, print_callback=self._show)
            elif isinstance(step, monty.MontyComplete):
                return step.output
            elif isinstance(step, monty.FunctionSnapshot) and step.function_name in names:
                step = step.resume(self._answer(step))
            elif isinstance(step, monty.FunctionSnapshot) and step.function_name == "system.sleep":
                self._stopped.wait(step.args[0])
                step = step.resume({"return_value": None})
            else:
                step = step.resume_auto()
        raise too_much_output()  # or the call was cancelled, and nobody reads this

    def _answer(self, step: Any) -> dict[str, Any]:
        args, kwargs = _plain([step.args, step.kwargs])
        calling = asyncio.run_coroutine_threadsafe(self._job.call(step.function_name, args, kwargs), self._loop)
        self._undo["call"] = calling.cancel
        if self._stopped.is_set():
            calling.cancel()
        try:
            return {"return_value": calling.result()}
        except CallFailedError as error:
            return {"exception": RuntimeError(str(error))}

    def _show(self, _stream: str, text: str) -> None:
        try:
            self._job.print(text)
        except ToolArgumentError:
            self.stop()  # Monty would hold an exception back until the code ended

    def _typed(self, monty: Any, error: Any) -> Exception:
        job = self._job
        if self._stopped.is_set():
            return too_much_output()
        if isinstance(error, monty.MontyCrashedError):
            return job.timed_out() if error.timed_out else job.failure(f"The code crashed the sandbox: {error}")
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return ToolExecutionError(f"The sandbox failed: {error}")
        if isinstance(error.exception(), TimeoutError) and "limit exceeded" in str(error):
            return job.timed_out()
        unsupported = isinstance(error.exception(), ImportError | NotImplementedError | NameError | OSError)
        return job.failure(error.display(), _SUBSET * unsupported)


def _named(name: str) -> Any:
    """Monty knows a host function by its `__name__`. This one is never called."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _plain(value: Any) -> Any:
    """The value as JSON-like data and Decimals, of limited size: lists that share members could print for ever."""
    room, proxy = MAX_OUTPUT, _library.get().MontyClassProxy

    def convert(item: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if depth > _MAX_NESTING:
            raise ToolArgumentError(f"The code's value is nested more than {_MAX_NESTING} levels deep.")
        if room < 0:
            raise too_much_output()
        if isinstance(item, proxy):
            item = item.attributes
        if isinstance(item, dict):
            return {str(convert(key, depth + 1)): convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [convert(inner, depth + 1) for inner in item]
        if isinstance(item, int) and item.bit_length() < 64:
            return item
        if item is None or (isinstance(item, float) and math.isfinite(item)):
            return item
        is_exact = isinstance(item, Decimal) and item.is_finite()
        if isinstance(item, int):
            if item.bit_length() > 100_000:
                raise ToolArgumentError("The code's value is a number of more than 30,000 digits.")
            item = Decimal(item)
        if isinstance(item, date | time):
            item = item.isoformat()
        text = str(item) if isinstance(item, str | Decimal | timedelta) else repr(item)
        if (room := room - len(text)) < 0:
            raise too_much_output()
        return item if is_exact else text

    return convert(value, 0)
