"""A run as it goes: the reply as it streams, and each call as it ends."""

import time
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from toolrig.cli.answers import Answer, print_answer
from toolrig.cli.calls import call_line, print_call
from toolrig.cli.terminal import err, note, out, text, write
from toolrig.display.content import last_words
from toolrig.formatting import brief
from toolrig.texts import Words

if TYPE_CHECKING:
    from toolrig.events import Event
    from toolrig.run import Run
    from toolrig.tools.calls import Result

_MAX_RUNNING_SHOWN = 8
_MAX_THOUGHT = 240  # characters
_LOG_SECONDS = 1.0  # between two lines of one call's progress, where they cannot replace each other
_MAX_DRAFT = 8000  # characters: more than a screenful


class Progress:
    """Shows one run's events.

    At a terminal a reply is a draft above the spinner until it is whole, so one that is sent back leaves no trace.
    So are the model's latest thoughts and each call's progress. A pipe gets each piece of a reply at once.
    """

    def __init__(self, shows_text: bool, words: Words) -> None:
        self._shows_text, self._words = shows_text, words
        self._running: dict[str, Result] = {}
        self._pieces: list[str] = []
        self._thought = self._retry = ""
        self._progress: dict[str, tuple[float, str]] = {}  # by call: when it was last shown, and as what
        self._after_calls = False
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(console=err, transient=True, get_renderable=self._render, refresh_per_second=8)

    def follow(self, events: "Iterable[Event]") -> "Run":
        run = None
        self._spin()
        try:
            for event in events:
                if event.run:
                    run = event.run
                else:
                    self._show(event)
        finally:
            self._live.stop()
            streamed = self._end_reply(run.unsupported if run else [])
        assert run
        # The result of a `return_direct` tool, or an answer given earlier, does not stream.
        if self._shows_text and run.status == "done" and not streamed.strip().endswith(str(run.answer).strip()):
            print_answer(run.answer, run.unsupported)
        return run

    def _show(self, event: "Event") -> None:
        if event.type == "progress":
            return self._show_progress(event.call, event.text)
        self._thought = (self._thought + event.text)[-4 * _MAX_THOUGHT :] if event.type == "reasoning" else ""
        if event.type == "reasoning":
            return None
        if event.type == "text":
            if self._shows_text and (self._pieces or event.text.strip()):
                self._pieces.append(event.text)
                if not out.is_terminal:
                    self._live.stop()  # the pipe may end at this terminal, where the spinner would erase an open line
                    write(event.text)
            return None
        if event.type == "retry":
            self._retry = event.text
            if out.is_terminal:
                self._pieces = []
            elif self._end_reply([]):
                write(f"{self._words('void_reply')}\n")
        elif call := event.call:
            self._end_reply([])
            if event.type == "call_start":
                self._running = {**self._running, call.id: call}  # a new dict, as the spinner's thread reads the old
                if not err.is_terminal:
                    note(call_line(err, Text("→"), call, None).plain)
            else:
                self._running = {id: one for id, one in self._running.items() if id != call.id}
                self._retry, self._after_calls = "", True
                print_call(err, call, self._words)
        return self._spin()

    def _show_progress(self, call: "Result", said: str) -> None:
        now = time.monotonic()
        if err.is_terminal or call.id not in self._progress or now - self._progress[call.id][0] >= _LOG_SECONDS:
            self._progress[call.id] = now, brief(said)
            if not err.is_terminal:
                note(f"… {brief(call.tool, 64)}: {brief(said)}")

    def _end_reply(self, unsupported: list[str]) -> str:
        streamed, self._pieces = "".join(self._pieces), []
        if streamed and out.is_terminal:
            self._live.stop()
            out.line(self._after_calls)
            print_answer(streamed, unsupported)
        elif streamed and not streamed.endswith("\n"):
            write("\n")
        return streamed

    def _spin(self) -> None:
        if err.is_terminal:
            self._live.start()

    def _render(self) -> Group:
        now = time.time()
        mark = self._spinner.render(now)
        assert isinstance(mark, Text)
        running = islice(self._running.values(), _MAX_RUNNING_SHOWN)
        lines: list[RenderableType] = []
        for call in running:
            lines.append(call_line(err, mark, call, now - call.started))
            if call.id in self._progress:
                lines.append(text(f"  {self._progress[call.id][1]}", "dim"))
        if draft := "".join(self._pieces)[-_MAX_DRAFT:]:
            room = max(err.height - len(lines) - 3, 1)
            return Group(SegmentLines(err.render_lines(Answer(draft), pad=False)[-room:], True), *lines or [mark])
        doing = self._words("trying_again", why=brief(self._retry)) if self._retry else self._words("waiting_for_model")
        if thought := last_words(self._thought, _MAX_THOUGHT):
            doing = f"{self._words('thinking')}: {thought}"
        return Group(*lines or [mark + text(f" {doing}", "dim")])
