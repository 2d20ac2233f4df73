"""Running a tool in a process of its own, which a timeout can kill."""

import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from toolrig.tools.definition.context import CallContext
from toolrig.tools.errors import ToolExecutionError
from toolrig.tools.pipeline.outcome import Outcome, called
from toolrig.tools.util.serialise import jsonable

_START_SECONDS = 60
_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as i; i.serve()"


class Child:
    """The function travels by value where it cannot be imported, as in a notebook."""

    def __init__(self, function: Callable[..., Any], values: dict[str, Any]) -> None:
        self._context = next((value for value in values.values() if isinstance(value, CallContext)), None)
        self._task = function, {name: _portable(value) for name, value in values.items()}
        self._killed = False
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )

    def prepare(self) -> None:
        """Wait until the child has loaded the tool, so that its start-up is not charged to the timeout."""
        watchdog = threading.Timer(_START_SECONDS, self.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._send(sys.path)
            self._send(self._task)
            problem = self._receive()
        except Exception as error:
            problem = repr(error)
        finally:
            watchdog.cancel()
        if problem:
            self._reap()
            raise ToolExecutionError(f"The tool cannot be moved to a process of its own: {problem}")

    def run(self) -> Outcome:
        try:
            self._send("go")
            while not isinstance(outcome := self._receive(), Outcome):
                name, value = outcome
                getattr(self._context, name)(value)
        except Exception:
            if self._killed:
                raise
            return Outcome(error=ToolExecutionError("The tool's process died before it answered.", uncertain=True))
        finally:
            self._reap()
        return outcome

    def kill(self) -> None:
        self._killed = True
        if self._process.returncode is None:
            _kill_group(self._process.pid)

    def _reap(self) -> None:
        with contextlib.suppress(OSError), self._process:
            self._process.kill()

    def _send(self, value: Any) -> None:
        assert self._process.stdin
        self._process.stdin.write(cloudpickle.dumps(value))
        self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        return pickle.load(self._process.stdout)


def _portable(value: Any) -> Any:
    """The pipeline stays in the parent. `serve` gives the context its `own_file` and `progress`."""
    if not isinstance(value, CallContext):
        return value
    functions = [name for name, one in vars(value).items() if name != "context" and callable(one)]
    changes: dict[str, Any] = {name: partial(_unreachable, name) for name in functions}
    return replace(value, **{**changes, "tools": dict, "cautions": value.cautions().copy})


def _unreachable(name: str, /, *_: object) -> None:
    raise ToolExecutionError(f"A tool with isolate=True cannot use CallContext.{name}.")


def serve() -> None:
    """The child's side."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the tool prints must not mix with the replies
    sys.stdin, parent = io.StringIO(), os.getppid()

    def send(value: Any) -> None:
        data = cloudpickle.dumps(value)
        sys.stdout.flush()
        replies.write(data)  # whole, whichever of the tool's threads sends it
        replies.flush()

    def die_with_parent() -> None:
        if sys.platform == "win32":
            os.read(0, 1)
        else:  # a fork of the parent would keep the pipe open
            while os.getppid() == parent:
                time.sleep(0.05)
        _kill_group(os.getpid())

    try:
        function, values = pickle.load(requests)
    except Exception as error:
        return send(repr(error))
    send(None)
    pickle.load(requests)
    threading.Thread(target=die_with_parent, daemon=True).start()
    for name, value in values.items():
        if isinstance(value, CallContext):
            values[name] = replace(
                value,
                own_file=lambda path: send(("own_file", Path(path).absolute())),
                progress=lambda text: send(("progress", jsonable(text))),
            )
    outcome = called(function, values, None)
    try:
        send(outcome)
    except Exception:
        send(Outcome(jsonable(outcome.value), outcome.error and ToolExecutionError(str(outcome.error))))


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
