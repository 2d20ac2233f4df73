"""Shows a run in its notebook cell while it lasts."""

import asyncio
import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from typing import Any

from toolrig.display.content import last_words
from toolrig.facts import Progress
from toolrig.formatting import brief
from toolrig.texts import words_for
from toolrig.tools.calls import Result
from toolrig.tools.environment import setting

_SECONDS = 0.25  # between two pictures, and before the first, so that a quick run leaves no trace
_RUNS, _CALLS, _CHARACTERS = 3, 12, 6000  # only the latest show, so that a picture stays cheap


class Board:
    """One place on the page, shared by the runs under way in it. `show` is given its HTML."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._shown = show, ""
        self._runs: dict[object, str] = {}

    def put(self, run: object, markup: str) -> None:
        self._runs[run] = markup
        if not markup:
            del self._runs[run]
        if (whole := "".join(list(self._runs.values())[-_RUNS:])) != self._shown:
            self._shown = whole
            self._show(whole)


BOARD: ContextVar[Board | None] = ContextVar("board", default=None)  # by default, the cell's own


@contextlib.contextmanager
def watch(thread: str, prompt: str = "") -> Iterator[Callable[[Progress], None] | None]:
    """In a notebook, gives what shows the run's events. That view goes when the run returns, and stays if it raises."""
    if not (board := BOARD.get() or _cell_board()):
        yield None
        return
    view = _View(thread, prompt, board)
    left = ""
    try:
        yield view.take
    except (asyncio.CancelledError, KeyboardInterrupt):
        left = view.html(stopped="interrupted")
        raise
    except Exception as error:
        left = view.html(stopped="model_error") if getattr(error, "thread", None) else ""
        raise
    finally:
        view.timer.cancel()
        board.put(view, left)


class _View:
    def __init__(self, thread: str, prompt: str, board: Board) -> None:
        self._thread, self._words, self._board = thread, words_for(prompt), board
        self._calls: dict[str, Result] = {}
        self._pieces: list[str] = []
        self._thoughts: deque[str] = deque(maxlen=_CHARACTERS // 4)
        self._progress: dict[str, str] = {}
        self._retry = ""
        self.timer = asyncio.get_running_loop().call_later(_SECONDS, self._paint)

    def take(self, event: Progress) -> None:
        if event.type in ("text", "retry", "call_end"):
            self._thoughts.clear()
        if event.type == "reasoning":
            self._thoughts.append(event.text)
        elif event.type == "progress":
            self._progress[event.call.id] = event.text
        elif event.type == "text":
            self._pieces.append(event.text)
        elif event.type == "retry":
            self._pieces, self._retry = [], event.text
        elif event.type == "call_start":
            self._calls[event.call.id] = replace(event.call, waiting=True)
        elif event.type == "call_end":
            self._calls[event.call.id], self._pieces, self._retry = event.call, [], ""
            for step in event.call.steps:
                self._calls.pop(step.id, None)

    def html(self, stopped: str = "") -> str:
        from toolrig.display.markup import frame, prose, text
        from toolrig.display.page import head, stop
        from toolrig.display.timeline import Timeline

        words, now = self._words, time.time()
        latest = list(self._calls.values())[-_CALLS:]
        calls = [replace(one, duration=now - one.started) if one.waiting else one for one in latest]
        facts = [words("thread", thread=self._thread), words("calls", n=len(self._calls))]
        parts = [head("stopped" if stopped else "running", facts, words), Timeline(calls, words).html()]
        for one in calls:
            if one.waiting and one.id in self._progress:
                parts.append(text("div", "dim", f"{one.tool}: {brief(self._progress[one.id])}"))
        if reply := "".join(self._pieces)[-_CHARACTERS:].strip():
            parts.append(prose(reply, []))
        elif not stopped and (thought := last_words("".join(self._thoughts), 600)):
            parts.append(text("div", "dim", f"{words('thinking')}: {thought}"))
        elif not stopped and not any(one.waiting for one in calls):
            doing = words("trying_again", why=brief(self._retry)) if self._retry else words("waiting_for_model")
            parts.append(text("div", "dim", doing))
        return frame(*parts, stop(self._thread, stopped, words) if stopped else "")

    def _paint(self) -> None:
        self._board.put(self, self.html())
        self.timer = asyncio.get_running_loop().call_later(_SECONDS, self._paint)


def _cell_board() -> Board | None:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if not hasattr(shell, "kernel") or setting("TOOLRIG_LIVE") == "off":
        return None
    return _board_of(shell.execution_count)  # type: ignore[union-attr]


@lru_cache(maxsize=1)
def _board_of(_cell: int) -> Board:
    display: Any = sys.modules["IPython"].display
    handle, shown = display.DisplayHandle(), False

    def show(markup: str) -> None:
        nonlocal shown
        (handle.update if shown else handle.display)({"text/html": markup} if markup else {"text/plain": ""}, raw=True)
        shown = True

    return Board(show)
