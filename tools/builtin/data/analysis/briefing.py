"""Which tables a message names, and each in a few lines, so that no model spends a turn asking."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from toolrig.tools.arguments.validation import Arguments
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import User
from toolrig.tools.definition.guide import TABLE_FILE, Briefing
from toolrig.tools.errors import ToolError

MAX_TABLES = 6
MAX_COLUMNS = 80
_FILES_SEEN = 2000
_LONGEST_NAME = 200


def briefing(workspace: Workspace, frames: Mapping[str, Any]) -> Briefing:
    def calls(message: str, user: User | None, guess: bool) -> list[Arguments]:
        names = [name for name in frames if re.search(rf"(?i)(?<![a-z\d_]){re.escape(name)}(?![a-z\d_])", message)]
        names += _files(workspace.for_user(user), message)
        if guess and not names:
            names = _likely(workspace.for_user(user), list(frames), message)
        return [{"path": name} for name in dict.fromkeys(names)][:MAX_TABLES]

    def place(name: str, data: bytes, user: User | None, own: Callable[[Path], None]) -> str:
        view = workspace.for_user(user)
        path = view.resolve(name)
        if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
            own(path := view.new_output(name, data))
        return view.relative(path)

    return Briefing(calls, _summary, place)


def _files(workspace: Workspace, message: str) -> Iterator[str]:
    """A name may hold spaces, and Chinese has none before it. So the longest text that is a file wins."""
    for suffix in islice(TABLE_FILE.finditer(message), 4 * MAX_TABLES):
        line = message[max(0, suffix.start() - _LONGEST_NAME) : suffix.end()].rpartition("\n")[2]
        starts = (at.start() for at in re.finditer(r"(?<![A-Za-z\d_./-])\S|[^\x00-\x7f]", line))
        for name in (line[start:] for start in starts):
            with suppress(ToolError, OSError):
                if (path := workspace.resolve(name)).is_file():
                    yield workspace.relative(path)
                    break


def _likely(workspace: Workspace, frames: list[str], message: str) -> list[str]:
    """For a request for figures: the files that it names without their endings or, where there are few, all."""
    from toolrig.tools.builtin.data.analysis.mentions import Mentions

    said = Mentions(message)
    if not said.has("figures"):
        return []
    paths = (path for path in islice(workspace.walk(), _FILES_SEEN) if not path.is_relative_to(workspace.outputs))
    files = {workspace.relative(path): path.stem for path in paths if TABLE_FILE.fullmatch(path.suffix)}
    stems = said.named(list(files.values()))
    return [name for name, stem in files.items() if stem in stems] or [*frames, *files] * (len([*frames, *files]) <= 2)


def _summary(described: Any) -> dict[str, str]:
    tables = described.get("sheets") or described.get("tables") or [described]
    return {one["table"]: _lines(one) for one in tables[:MAX_TABLES] if "columns" in one}


def _lines(table: dict[str, Any]) -> str:
    columns = table["columns"]
    lines = [f"{table['table']}: {table['row_count']:,} rows", *map(_column, columns[:MAX_COLUMNS])]
    lines += [f"… and {len(columns) - MAX_COLUMNS} more columns"] * (len(columns) > MAX_COLUMNS)
    return "\n".join([*lines, *table.get("notes", ())[:3]])


def _column(column: dict[str, Any]) -> str:
    if values := column.get("values"):
        held = ", ".join(values)
    elif column["type"] == "VARCHAR":
        held = f"text, such as {column.get('min')}"
    elif column["type"].startswith(("DATE", "TIME")) and "min" in column:
        held = f"{column['type'].lower()}, {column['min']} to {column['max']}"
    else:
        held = "number" if re.search("INT$|DECIMAL|DOUBLE|FLOAT", column["type"]) else column["type"].lower()
    return f"- {column['name']}: {held}" + (f". {column['note']}" if "note" in column else "")
