"""Putting a waiting call to the person at the terminal, and `--allow`, which answers for them."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Collection

from rich.console import Console, Group
from rich.panel import Panel

from toolrig.cli.options import json_object
from toolrig.cli.terminal import err, note, text
from toolrig.display.content import Question, fields
from toolrig.formatting import visible_json
from toolrig.texts import Words
from toolrig.tools.decisions import DOUBTS, Decision, Pending
from toolrig.tools.errors import DecisionError
from toolrig.tools.safety.untrusted import visible

_DIFF = {"+": "green", "-": "red", "@": "cyan"}


def print_pending(console: Console, pending: Pending, words: Words) -> None:
    """All that the person decides on, uncut. Its border keeps a preview from passing for the CLI's own words."""
    asked = Question.of(pending, words)
    parts = [text(line, "yellow") for line in asked.why]
    for name, content in fields(asked.args):
        parts += [text(""), *[text(f"{name}:", "bold")] * bool(name), text(content)]
    if asked.preview:
        lines = asked.preview.split("\n")
        parts += [text(""), *(text(line, _DIFF.get(line[:1], "") if asked.is_diff else "") for line in lines)]
    title = text(asked.title, "bold")
    where = text(" · ".join([pending.id, *[words("thread", thread=pending.thread)] * bool(pending.thread)]))
    if console.is_terminal:
        console.print(Panel(Group(*parts), title=title, title_align="left", subtitle=where, border_style="yellow"))
    else:
        lines = [f"│ {line}".rstrip() for part in parts for line in part.plain.split("\n")]
        console.print("\n".join([f"{title.plain}: {where.plain}", *lines]), soft_wrap=True)


def ask(pending: Pending, words: Words) -> Decision | None:
    """The person's decision, or None to leave the call waiting. No answer is a default."""
    print_pending(err, pending, words)
    try:
        return _decide(pending, words) if pending.choices is None else _reply(pending, pending.choices, words)
    except EOFError:
        return None


def offer_withdrawal(pending: Pending, words: Words) -> Decision | None:
    """For the requester of a call that is somebody else's to decide."""
    print_pending(err, pending, words)
    with contextlib.suppress(EOFError):
        if _read(words("ask_withdraw", tool=visible(pending.tool))).lower() in ("y", "yes", "是", "撤回"):
            return pending.reject()
    return None


def _read(question: str, draft: str = "") -> str:
    from toolrig.cli.keyboard import read_answer

    line = read_answer(question, draft)
    note(f"{question}{line}", "")
    return line


def _reply(pending: Pending, choices: list[str], words: Words) -> Decision | None:
    """A number stands for its choice, unless it is itself one."""
    numbered = {str(number): one for number, one in enumerate(choices, 1)} | {one: one for one in choices}
    while True:
        match line := _read(words("your_choice" if choices else "your_answer")):
            case "/skip":
                return pending.reject()
            case "/later":
                return None
            case "" | "/help" | "?":
                note(words("your_answer_help"))
            case _:
                return pending.answer(numbered.get(unicodedata.normalize("NFKC", line), line))


def _decide(pending: Pending, words: Words) -> Decision | None:
    from toolrig.cli.keyboard import read_answer

    takes_answer = pending.reason == "question"
    key = "ask_question" if takes_answer else "ask_again" if pending.reason in DOUBTS else "ask"
    question, choices = words(key, tool=visible(pending.tool)), "question_choices" if takes_answer else "choices"
    while True:
        try:
            line = read_answer(f"{question} {words(choices)}")
            note(f"{question} {line}", "")
            word, rest = [*re.split(r"[\s,:，：]+", line, maxsplit=1), ""][:2]
            match word.lower():
                case "y" | "yes" | "approve" | "是" | "批准" if not rest:
                    return pending.approve()
                case "n" | "no" | "reject" | "否" | "拒绝":
                    return pending.reject(rest)
                case "a" | "answer" | "回答" if takes_answer:
                    if answer := rest or read_answer(f"{words('answer')}: "):
                        return pending.answer(answer)
                case "e" | "edit" | "修改" if not takes_answer and not rest:
                    edited = _read(f"{words('arguments')}: ", re.sub(r"\n *", " ", visible_json(pending.args)))
                    return Decision(id=pending.id, type="edit", args=json_object(edited))
                case "e" | "edit" | "修改" if not takes_answer and (changes := json_object(rest)):
                    return pending.edit(**changes)
                case "l" | "later" | "稍后":
                    return None
            note(words(f"{choices}_help"))
        except DecisionError as error:
            note(error, "red")


def allowing(tools: Collection[str]) -> Callable[[Pending], bool | None]:
    def allow(pending: Pending) -> bool | None:  # the audit trail names the approver after this function
        return True if pending.tool in tools and pending.reason not in DOUBTS else None

    return allow
