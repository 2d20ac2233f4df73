"""What is in the folder, and how a file was read."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from toolrig.tools.builtin.data.columns import CELL, Reading, identifier
from toolrig.tools.builtin.data.engine import Engine
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.data.sources import SUFFIXES
from toolrig.tools.builtin.data.view import View, refusal
from toolrig.tools.builtin.data.wording import Wording
from toolrig.tools.errors import ToolArgumentError

_MAX_FILES = 200
_MAX_ASIDE = 10_000
_MAX_TABLES = 20  # of one sheet


def overview(engine: Engine) -> dict[str, Any]:
    paths = (path for path in engine.workspace.walk() if path.suffix.lower() in SUFFIXES and path.name[:2] != "~$")
    files = [engine.workspace.relative(path) for path in islice(paths, _MAX_FILES + 1)]
    more = {"notes": [f"Only the first {_MAX_FILES} files are listed."]} if files[_MAX_FILES:] else {}
    return {"files": files[:_MAX_FILES], "dataframes": list(engine.frames), **more}


def describe(engine: Engine, session: Session, name: str, formats: Mapping[str, str]) -> dict[str, Any]:
    """One table, or each of a file that has several."""
    sheets = engine.sheet_names(session, name) if engine.expand(name, session) == [name] else []
    if len(sheets) > 1:
        return {"sheets": [each for sheet in sheets for each in _sheet(engine, session, f"{name}#{sheet}", formats)]}
    first, *others = _tables(engine, session, name, formats)
    return {**first, "other_tables": others} if others else first


def _sheet(engine: Engine, session: Session, name: str, formats: Mapping[str, str]) -> list[dict[str, Any]]:
    try:
        return list(_tables(engine, session, name, formats))
    except ToolArgumentError as error:
        return [{"table": name, "notes": [error.message]}]


def _tables(engine: Engine, session: Session, name: str, formats: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    view = engine.view(session, name, formats)
    parts = view.tables[name].tables if name in view.tables else {}
    for position, (part, about) in enumerate(islice(parts.items(), _MAX_TABLES)):
        named = f"{name.partition('#')[0]}#{part}"
        yield _describe(session, engine.view(session, named, formats) if position else view) | {
            "table": named,
            "about": about,
        }
    if not parts:
        yield _describe(session, view)


def _describe(session: Session, view: View) -> dict[str, Any]:
    readings = view.columns | ({view.file_column: Reading("VARCHAR", CELL)} if view.file_column else {})
    cells, source = list(map(identifier, readings)), f"FROM ({view.sql()})"
    figures = (
        f"[count({cell})::VARCHAR, left(min({cell})::VARCHAR, 80), left(max({cell})::VARCHAR, 80)]" for cell in cells
    )
    ((count, *ranges),) = session.rows(f"SELECT count(*), {', '.join(figures)} {source}")
    columns = []
    for (column, reading), cell, (filled, low, high) in zip(readings.items(), cells, ranges, strict=True):
        entry: dict[str, Any] = {"name": column, "type": reading.type, "empty": count - int(filled)}
        entry |= {"note": refusal(view.name, column, reading)} if reading.doubt else {"min": low, "max": high}
        entry |= {"note": reading.note} if reading.note and not reading.doubt else {}
        if reading.type == "VARCHAR":  # filters need the exact spellings
            values = session.rows(
                f"SELECT DISTINCT left({cell}::VARCHAR, 80) {source} WHERE {cell} IS NOT NULL LIMIT 13"
            )
            entry |= {"values": sorted(value for (value,) in values)} if len(values) < 13 else {}
        if column in view.columns and (lacking := view.lacking(column)):
            entry["missing_from"] = lacking[:_MAX_FILES]
        columns.append(entry)
    sample = session.rows(f"SELECT {', '.join(f'left({cell}::VARCHAR, 80)' for cell in cells)} {source} LIMIT 5")
    tables = view.tables.items()
    aside = [row for _, table in tables for row in table.aside]
    notes = [f"{name}: {note}" if view.file_column else note for name, table in tables for note in table.notes][:50]
    notes += [text for _, text in view.cautions(Wording())][:20]
    if len(aside) > _MAX_ASIDE:
        notes.append(f"{len(aside):,} rows were set aside; the first {_MAX_ASIDE:,} are listed.")
    return {
        "table": view.name,
        **({"files": list(view.tables)[:_MAX_FILES]} if view.file_column else {}),
        "read_as": "; ".join(dict.fromkeys(table.how for _, table in tables)),
        "row_count": count,
        "columns": columns,
        "sample": list(map(list, sample)),
        "notes": notes,
        "set_aside": [{"reason": reason, "row": text} for reason, text in aside[:_MAX_ASIDE]],
    }
