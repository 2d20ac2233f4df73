"""A run as HTML for notebooks. It holds no script, and loads nothing."""

import base64
import contextlib
import html
from collections.abc import Iterator

from toolrig.display.content import Question, fields
from toolrig.display.markup import box, field, frame, prose, text, value
from toolrig.display.timeline import Timeline, clip, leaves
from toolrig.facts import RunFacts
from toolrig.formatting import attached, brief, usage_facts, warnings, why_stopped
from toolrig.texts import Words, words_for
from toolrig.tools.calls import Result
from toolrig.tools.decisions import Pending
from toolrig.tools.pipeline.shape import image_type
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.util.serialise import to_json

MAX_IMAGES = 20_000_000  # bytes


class Page:
    def __init__(self, run: RunFacts) -> None:
        self._run, self._words, self.calls = run, words_for(run.prompt), _all_calls(run)

    def whole(self, questions: bool) -> str:
        asked = [question(one, self._words) for one in self._run.pending if questions]
        how = [_next_step(self._words("to_decide"), "toolrig.widgets.review(agent, run)")] * bool(asked)
        return frame(self.head(), self.work(), *asked, *how, self.outcome())

    def head(self) -> str:
        run, words = self._run, self._words
        facts = usage_facts(run, len(list(leaves(self.calls))), words)
        files = (names := attached(run, words)) and text("div", "dim", names)
        return head(run.status, facts, words) + text("div", "prompt", clip(run.prompt, 2000, words)) + files

    def work(self) -> str:
        return Timeline(self.calls, self._words).html() + "".join(self._images())

    def outcome(self) -> str:
        run, parts = self._run, []
        if isinstance(run.answer, str):
            parts.append(prose(run.answer, run.unsupported))
        elif run.answer is not None:
            parts.append(text("pre", "answer", to_json(run.answer, indent=True)))
        parts += [text("div", "warning", one) for one in warnings(run, self._words)]
        return "".join(parts) + (stop(run.thread, run.reason, self._words) if run.status == "stopped" else "")

    def _images(self) -> Iterator[str]:
        room, missing = MAX_IMAGES, []
        for path in dict.fromkeys(path for call in self.calls for path in call.images):
            data = b""
            with contextlib.suppress(OSError):
                data = path.read_bytes() if path.is_file() and path.stat().st_size <= room else b""
            if kind := image_type(data):
                room -= len(data)
                source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
                yield f'<img alt="{html.escape(visible(path.name))}" width="640" src="{source}">'
            else:
                missing.append(path.name)
        if missing:
            yield text("div", "dim", self._words("images_missing", names=brief(", ".join(missing), 300)))


def head(status: str, facts: list[str], words: Words) -> str:
    return box("head", text("b", f"status {status}", words(status)), " ", text("span", "dim", " · ".join(facts)))


def question(pending: Pending, words: Words, decided: bool = False) -> str:
    asked = Question.of(pending, words)
    title = pending.tool if decided else asked.title
    parts = [text("b", "name title", title), *(text("div", "why", one) for one in asked.why)]
    parts += [field(name or words("arguments"), value(content)) for name, content in fields(asked.args)]
    parts += [field(words("preview"), value(asked.preview))] * bool(asked.preview)
    return box("question decided" if decided else "question", *parts)


def stop(thread: str, reason: str | None, words: Words) -> str:
    step = _next_step(f"{why_stopped(reason, words)} {words('go_on')}", f"agent.resume({thread!r})")
    return box("warning", step)


def _next_step(lead: str, code: str) -> str:
    return box("next", text("span", "lead", lead), " ", text("span", "code", code))


def _all_calls(run: RunFacts) -> list[Result]:
    """With the calls of the last reply that have no result yet, each in its place."""
    asked = getattr(run.messages[-1], "tool_calls", ()) if run.messages and run.status != "done" else ()
    if not asked:
        return run.calls
    results = {call.id: call for call in run.calls}
    last = [results.pop(one["id"], Result(one["id"], one["name"], one["args"], waiting=True)) for one in asked]
    return [*(call for call in run.calls if call.id in results), *last]
