"""Leading a small model through an error that only the user can settle, such as an ambiguous date column."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.graph.models.small.forms import ANSWER, Form
from toolrig.tools.calls import Result, is_from_user, results_in, turn_start
from toolrig.tools.decisions import ASK_USER
from toolrig.tools.pipeline.catalogue import RegisteredTool

_SAYS_WHICH = re.compile(
    r"(?i)\b(?:day|month|year)s?[ _-](?:comes? |is |are )?(?:first|before)|\b(?:dd?|mm?)[/.-](?:dd?|mm?)\b"
    r"|decimal[ _-](?:comma|point|separator)|[日月年]份?(?:在前|放在?前)|日/?月/?年|月/?日/?年|先[日月]后|小数点"
)


def clarifying(messages: Sequence[BaseMessage], tools: Sequence[RegisteredTool]) -> tuple[Form, list[str]] | None:
    """The one call that is left to make, and the choices: `ask_user` or, once the user has said, the call again."""
    start, by_name = max(turn_start(messages), 0), {one.name: one for one in tools}
    latest = list(results_in(messages[start:]))[-2:] if messages[-1].type == "tool" else []
    is_answered = len(latest) == 2 and latest[1].tool == ASK_USER and latest[1].ok
    failed = latest[0 if is_answered else -1] if latest else None
    if not (failed and failed.error and "ask the user" in failed.view and (entry := by_name.get(failed.tool))):
        return None
    offered, earlier = list(_alternatives(entry, failed)), list(results_in(messages[:start]))
    if used := [args for one in reversed(earlier) if one.ok for args in offered if _agrees(entry, one, args, failed)]:
        return _again(entry, used[:1]), [entry.alias]
    if offered and (is_answered or any(_SAYS_WHICH.search(one.text) for one in messages if is_from_user(one))):
        return _again(entry, offered), [entry.alias]
    if not is_answered and (ask := by_name.get(ASK_USER)):
        return Form.of(ask.alias, ask.tool.description, ask.handler.parameters), [ask.alias]
    if offered and any(one.view == failed.view for one in earlier):  # the user may have said so in other words
        return _again(entry, offered), [entry.alias, ANSWER]
    return None


def _again(entry: RegisteredTool, offered: list[dict[str, Any]]) -> Form:
    schemas = [
        {"type": "object", "properties": {name: {"const": one} for name, one in args.items()}, "required": [*args]}
        for args in offered
    ]
    return Form(entry.alias, f"- {entry.alias}: {entry.tool.description.splitlines()[0]}", schemas)


def _alternatives(entry: RegisteredTool, failed: Result) -> Iterator[dict[str, Any]]:
    """The call's arguments with each value that its error spells out, as in: formats={"date": "day_first"}."""
    for found in re.finditer(r"(\w+)=", failed.view):
        with contextlib.suppress(ValueError):
            value, given = json.JSONDecoder().raw_decode(failed.view, found.end())[0], failed.args.get(found[1])
            if isinstance(value, dict) and isinstance(given, dict):  # another column has been settled already
                value = given | value
            if found[1] in entry.handler.parameters["properties"] and value != given:
                yield {**failed.args, found[1]: value}


def _agrees(entry: RegisteredTool, earlier: Result, args: dict[str, Any], failed: Result) -> bool:
    """Whether an earlier call about the same thing was given what these arguments add to the failed call's."""
    compared = [
        next(iter(entry.handler.parameters["properties"])),
        *(name for name, value in args.items() if failed.args.get(name) != value),
    ]
    return all(earlier.args.get(name) == args.get(name) for name in compared)
