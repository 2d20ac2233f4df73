"""A result's table in the form that costs a model fewest tokens. What is stored, shown and computed on stays JSON."""

import json
import re
from typing import Any

from langchain_core.messages import ToolMessage

from toolrig.tools.calls import meta
from toolrig.tools.safety.untrusted import unwrap, wrap
from toolrig.tools.util.serialise import to_json

# Bars cost no more than commas, with which the cells 3 and 120 would read as one number.
_BARE = re.compile(r'(?!null$)[^\s|"](?:[^|\n\r]*[^\s|])?')


def as_lines(message: ToolMessage) -> ToolMessage:
    """`{"columns": …, "rows": …}` becomes a line for each row. Its other keys follow as JSON."""
    notes = meta(message)
    if not notes.get("is_json") or "handle" in notes or '{"columns":[' not in message.content[:200]:
        return message
    text = str(message.text)
    end = len(text) - (notes["noted"] + 1 if "noted" in notes else 0)
    view, source = unwrap(text[:end])
    try:
        rest = json.loads(view)
        rows = [rest.pop("columns"), *rest.pop("rows")]
    except (ValueError, KeyError, TypeError, AttributeError):
        return message
    if len(rows) == 1 or not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        return message
    table = "\n".join("|".join(map(_cell, row)) for row in rows) + (f"\n\n{to_json(rest)}" if rest else "")
    return message.model_copy(update={"content": (wrap(table, source) if source else table) + text[end:]})


def _cell(value: Any) -> str:
    return value if isinstance(value, str) and _BARE.fullmatch(value) else to_json(value)
