"""What there is to show of a call or a question, whether it then becomes HTML or terminal text."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from toolrig.formatting import brief
from toolrig.texts import Words
from toolrig.tools.decisions import Pending
from toolrig.tools.util.serialise import to_json

if TYPE_CHECKING:
    from toolrig.tools.calls import Result

_SHORT = 8  # characters: a shorter text may be in a preview by chance


@dataclass
class Table:
    """Rows from a result.

    Attributes:
        whole: False if the result was shortened, so that these are only its first rows.
        rest: What else the result says, less its notes to the model.
    """

    columns: list[str]
    rows: list[list[Any]]
    whole: bool
    rest: dict[str, Any]

    def cells(self, rows: int, columns: int, width: int) -> list[list[str]]:
        """The headings and the first rows, as text."""
        return [[_cell(value, width) for value in row[:columns]] for row in [self.columns, *self.rows[:rows]]]

    def size(self, rows: int, columns: int, words: Words) -> str:
        """Says what `cells` leaves out."""
        key = "first_of_many" if not self.whole else "first_rows" if len(self.rows) > rows else "rows"
        more = len(self.columns) - columns
        size = words(key, n=len(self.rows), shown=min(rows, len(self.rows)))
        return f"{size} · {words('more_columns', n=more)}" if more > 0 else size


def table_of(call: "Result", text: str = "") -> Table | None:
    """The table in a result: `columns` and `rows`, or a list of like objects. `text` is its JSON, if not `view`."""
    if not call.is_json:
        return None
    text, gap, _ = (text or call.view).partition("\n…\n")
    try:
        value = from_json(text, allow_partial=bool(gap))
    except ValueError:
        return None
    rest = dict(value) if isinstance(value, dict) else {"columns": value}
    columns, rows = rest.pop("columns", None), rest.pop("rows", None)
    rest.pop("notes", None)
    if rows is None and columns and _is_list_of(columns, dict):
        records, columns = columns, list(dict.fromkeys(name for record in columns for name in record))
        rows = [[record.get(name) for name in columns] for record in records]
    if not columns or not _is_list_of(columns, str) or not _is_list_of(rows, list):
        return None
    rows = rows[:-1] if gap else rows  # the cut may fall inside the last
    return Table(columns, rows, not gap, rest) if all(len(row) == len(columns) for row in rows) else None


def last_words(stream: str, limit: int) -> str:
    """The end of a text that is still growing, on one line."""
    line = " ".join(stream[-limit * 4 :].split())
    return line if len(line) <= limit else f"…{line[1 - limit :]}"


def fields(args: Any) -> Iterator[tuple[str, str]]:
    """Arguments as JSON under the name "", and then SQL and other text with lines, each under its own name."""
    pairs = args.items() if isinstance(args, dict) else ()
    texts = {name: one for name, one in pairs if name and isinstance(one, str) and (name == "sql" or "\n" in one)}
    if others := {name: one for name, one in pairs if name not in texts} if texts else args:
        yield "", to_json(others, indent=True)
    yield from texts.items()


@dataclass
class Question:
    """All that a person decides on, uncut, with nothing said twice.

    Attributes:
        why: The reason in plain words, and then its particulars.
        args: Those that the preview does not spell out.
    """

    title: str
    why: list[str]
    args: dict[str, Any]
    preview: str

    @classmethod
    def of(cls, pending: Pending, words: Words) -> "Question":
        title, is_query = words("waits", tool=pending.tool), pending.choices is not None
        why = [words(key)] if (key := f"why_{pending.reason}") in words and not is_query else []
        why += filter(None, [pending.message.replace(f"{pending.tool} needs confirmation.", "").strip()])
        why += [words("approvers", permission=pending.approvers)] * bool(pending.approvers)
        if pending.expires is not None:
            why.append(
                words("expires", time=f"{datetime.fromtimestamp(pending.expires).astimezone():%Y-%m-%d %H:%M %Z}")
            )
        if is_query:
            return cls(words("asks"), [*why, *pending.preview.splitlines()], {}, "")
        with contextlib.suppress(ValueError):  # without one of the tool's own, the preview is the arguments in full
            listed = json.loads(pending.preview)
            if isinstance(listed, dict) and listed == listed | pending.args:
                return cls(title, why, listed, "")
        question = cls(title, why, {}, pending.preview.rstrip("\n"))
        question.args = {name: one for name, one in pending.args.items() if not question._spells_out(one)}
        return question

    @property
    def is_diff(self) -> bool:
        return "\n@@ " in self.preview

    def _spells_out(self, value: Any) -> bool:
        if isinstance(value, list):
            return bool(value) and all(map(self._spells_out, value))
        if not isinstance(value, str) or len(value.encode(errors="replace")) < _SHORT:
            return False
        return value.strip("\n") in self.preview or (self.is_diff and "\n" in value)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(one, kind) for one in value)


def _cell(value: Any, width: int) -> str:
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else brief(value, width)
