"""Leading a small model through an error that only the user can settle, such as an ambiguous date column."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.graph.models.small.forms import Form
from toolrig.prompts import Language, prompt
from toolrig.tools.calls import Result, results_in
from toolrig.tools.decisions import ASK_USER
from toolrig.tools.pipeline.catalogue import RegisteredTool


def clarifying(turn: Sequence[BaseMessage], tools: Sequence[RegisteredTool], language: Language) -> Form | None:
    """The one call that is left to make: `ask_user` and, once that is answered, the call that failed."""
    by_name, advice = {one.name: one for one in tools}, prompt("retry_ask", language)
    if ASK_USER not in by_name or not any(one.type == "tool" and advice in one.text for one in turn[-3:]):
        return None
    *earlier, latest = results_in(turn)
    if advice in latest.note:
        entry, is_asked = by_name[ASK_USER], any(one.tool == ASK_USER for one in earlier[-2:])
        return None if is_asked else Form.of(entry.alias, entry.tool.description, entry.handler.parameters)
    if not (latest.tool == ASK_USER and latest.ok and earlier and (failed := by_name.get(earlier[-1].tool))):
        return None
    schemas = [
        {"type": "object", "properties": {name: {"const": one} for name, one in args.items()}, "required": [*args]}
        for args in _alternatives(failed, earlier[-1])
    ]
    return (
        Form(failed.alias, f"- {failed.alias}: {failed.tool.description.splitlines()[0]}", schemas) if schemas else None
    )


def _alternatives(entry: RegisteredTool, failed: Result) -> Iterator[dict[str, Any]]:
    """The call's arguments with each value that its error spells out, as in: formats={"date": "day_first"}."""
    for found in re.finditer(r"(\w+)=", failed.view):
        with contextlib.suppress(ValueError):
            if found[1] in entry.handler.parameters["properties"]:
                yield {**failed.args, found[1]: json.JSONDecoder().raw_decode(failed.view, found.end())[0]}
