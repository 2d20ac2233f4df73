"""Answers one call's queries, over the tables that its user may see."""

import csv
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from python_calamine import CalamineError

from toolrig.prompts import Language
from toolrig.tools.builtin.data import sources
from toolrig.tools.builtin.data.cautions import about_data, about_query
from toolrig.tools.builtin.data.cautions.inquiry import Inquiry
from toolrig.tools.builtin.data.database import Database
from toolrig.tools.builtin.data.loading import Loader
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.data.statement import Statement
from toolrig.tools.builtin.data.table import Table
from toolrig.tools.builtin.data.view import HIDDEN, View
from toolrig.tools.builtin.data.wording import Wording
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.errors import ToolArgumentError, ToolError, ToolNotFoundError

_UNPACKS = {".xlsx": 8, ".xlsm": 8, ".xlsb": 8, ".ods": 8, ".parquet": 50}  # to about this many times its size
_DETAILS = re.compile(r"\s+(?:LINE [0-9]+:|Candidate functions:)")
_PART = re.compile(rf"(?is)(.+?(?:{'|'.join(map(re.escape, sources.SUFFIXES))}))[#!:](.+)")


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    cut: bool  # there were more rows than the limit
    notes: list[str]
    types: list[str]
    cautions: list[str] = field(default_factory=list)
    incomplete: list[Any] = field(default_factory=list)  # the labels of periods that the data covers only in part
    mendable: list[str] = field(default_factory=list)  # the cautions that a better query would not draw
    reads: list[str] = field(default_factory=list)  # the files and columns that it names


@dataclass(frozen=True)
class Engine:
    database: Database
    workspace: Workspace
    frames: Mapping[str, Any]
    language: Language = "en"  # of cautions

    def query(self, session: Session, sql: str, formats: Mapping[str, str], limit: int, alone: bool = True) -> Answer:
        """Answer a query. Unless it is `alone`, some of the formats may be meant for another."""
        views: dict[tuple[str, frozenset[str]], View] = {}

        def view_of(name: str, labels: frozenset[str]) -> str:
            if (name, labels) not in views:
                view = views[name, labels] = self.view(session, name, formats)
                view.stored, view.labels = f"source_{len(views)}", labels
                view.multiplies = "*" in sql.replace("(*)", "")
                view.shows_hidden = bool(re.search(rf"(?i)\b{HIDDEN}\b(?!\.)", sql)) and HIDDEN not in view.columns
                session.rows(f"CREATE OR REPLACE TEMP VIEW {view.stored} AS {view.sql(strict=True)}")
            return views[name, labels].stored

        try:
            statement = Statement(session, sql, view_of)
            types = {name.lower(): each.type for view in views.values() for name, each in view.columns.items()}
            if alone and (unknown := {key.lower() for key in formats} - types.keys()):
                message = f"formats names no column of the query's tables: {min(unknown)}."
                raise ToolArgumentError(message, hint=" ".join(view.listing() for view in views.values()))
            statement.fit_to(types)
            bound = statement.sql
            with session.reading_only():
                columns, kinds, rows = session.fetch(bound, limit + 1)
        except duckdb.OutOfMemoryException:
            raise
        except RecursionError:
            raise ToolArgumentError("The SQL is nested too deeply.") from None
        except duckdb.Error as error:
            raise _explained(error, list(views.values())) from error
        names = None if statement.has_star else statement.names
        notes = list(dict.fromkeys(note for view in views.values() for note in view.notes(names)))
        inquiry = Inquiry(session, statement, bound, list(views.values()), rows, Wording(self.language))
        mendable = about_query(inquiry)
        cautions, cut = [*about_data(inquiry), *mendable], len(rows) > limit
        reads = sorted({name.partition("#")[0] for name, _ in views} | (statement.names & types.keys()))
        return Answer(columns, rows[:limit], cut, notes[:50], kinds, cautions, inquiry.incomplete, mendable, reads)

    def view(self, session: Session, name: str, formats: Mapping[str, str]) -> View:
        return View(name, "", {each: self.table(session, each, formats) for each in self.expand(name, session)})

    def expand(self, name: str, session: Session | None = None) -> list[str]:
        """The files that a pattern such as sales_*.csv stands for, and the sheets that one such as #2026* does."""
        pattern, mark, part = name.partition("#")
        files = (
            self._matching(pattern) if "*" in pattern and not self.workspace.resolve(pattern).exists() else [pattern]
        )
        if "*" not in part:
            return [each + mark + part for each in files]
        found = [
            f"{file}#{sheet}"
            for file in files
            for sheet in self.sheet_names(session or Session(), file)
            if fnmatchcase(sheet.casefold(), part.casefold().replace("[", "[[]"))
        ]
        if not found:
            raise ToolNotFoundError(f"No sheet matches {name}.", hint="Call describe_data to see the sheets.")
        return found

    def _matching(self, pattern: str) -> list[str]:
        workspace = self.workspace
        place = workspace.resolve(pattern)
        pattern, deep = workspace.relative(place), "**" in pattern
        # The agent's own exports would count twice, so a pattern must name their folder to reach them.
        outputs = None if place.is_relative_to(workspace.outputs) else workspace.outputs
        paths = (path for path in workspace.walk() if not (outputs and path.is_relative_to(outputs)))
        found = [
            name
            for name in map(workspace.relative, paths)
            if fnmatchcase(name.lower(), pattern.lower().replace("**/", "*").replace("[", "[[]"))
            and (deep or name.count("/") == pattern.count("/"))
            and not name.rpartition("/")[2].startswith(("~$", "."))  # a spreadsheet's lock, or a Mac's metadata
        ]
        if not found:
            raise ToolNotFoundError(f"No file matches {pattern}.", hint="Call describe_data to see the files.")
        return found

    def locate(self, name: str) -> tuple[Path, str]:
        """The file that a name stands for, and the sheet, table or range in it."""
        parts = _PART.fullmatch(name)
        file, part = parts.groups() if parts and not self.workspace.resolve(name).exists() else (name, "")
        try:
            path = self.workspace.existing(file)
        except ToolNotFoundError as error:
            error.hint += f" DataFrames: {', '.join(self.frames)}." if self.frames else ""
            raise
        if path.is_dir():
            raise ToolArgumentError(f"{name} is a folder.", hint=f"Name a file, or several as '{name}/*.csv'.")
        return path, part

    def sheet_names(self, session: Session, name: str) -> list[str]:
        """Those of a whole workbook or document. Anything else has none."""
        if self.frame(name) is not None:
            return []
        path, part = self.locate(name)
        with _reading(name, path):
            return sources.open_book(path, session).names if not part and sources.signature(path) == "book" else []

    def frame(self, name: str) -> Any:
        return next((frame for key, frame in self.frames.items() if key.lower() == name.lower()), None)

    def table(self, session: Session, name: str, formats: Mapping[str, str]) -> Table:
        formats = {column.lower(): value for column, value in formats.items()}
        if (frame := self.frame(name)) is not None:  # nothing tells when one changes, so it is never kept
            size = math.prod(getattr(frame, "shape", [0])) * 16
            return self._load(session, name, formats, size, lambda loader: loader.frame(frame))
        path, part = self.locate(name)
        size = path.stat().st_size * _UNPACKS.get(path.suffix.lower(), 1)
        load = partial(self._load, session, name, formats, size, lambda loader: loader.file(path, part))
        return self.database.cached(session, path, part, formats, load)

    def _load(
        self, session: Session, name: str, formats: Mapping[str, str], size: int, fill: Callable[[Loader], None]
    ) -> Table:
        with self.database.new_table(session, size) as (table, copy), _reading(name, copy):
            fill(Loader(session, table, formats, copy))
        return table


@contextmanager
def _reading(name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except ToolError as error:
        raise type(error)(f"Cannot read {name}: {error.message}", hint=error.hint) from error
    except (duckdb.Error, CalamineError, csv.Error, UnicodeError, OSError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).partition("\n")[0].replace(str(path), name)
        raise ToolArgumentError(f"Cannot read {name}: {reason}") from error


def _explained(error: duckdb.Error, views: list[View]) -> ToolArgumentError:
    message = _DETAILS.split(str(error))[0].removeprefix("Invalid Input Error: ")
    if message.startswith("The column "):
        return ToolArgumentError(message)
    others = (f" {text}" for view in views for text in view.other_tables(Wording()))
    return ToolArgumentError(message + next(others, ""), hint=" ".join(dict.fromkeys(view.listing() for view in views)))
