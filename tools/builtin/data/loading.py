"""Loads a file or a DataFrame into a typed table.

The first and last rows suggest a reading for each column, and one pass over the file applies them all and checks
every cell. A column that fails, or that those rows leave open, is held as text and then judged as a whole.
"""

import csv
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from toolrig.tools.builtin.data import delimited, sources
from toolrig.tools.builtin.data.clutter import Clutter
from toolrig.tools.builtin.data.columns import (
    CELL,
    NULL_IN_TEXT,
    Locale,
    Reading,
    clean,
    identifier,
    is_null_sql,
    literal,
)
from toolrig.tools.builtin.data.header import unique
from toolrig.tools.builtin.data.inference import (
    final_reading,
    kind_of,
    locale_of,
    text_reading,
    typed_reading,
    usual_kind,
)
from toolrig.tools.builtin.data.numbers import currency_sql
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.data.shape import Shape
from toolrig.tools.builtin.data.sheets import Grid, cell_name, copy_table
from toolrig.tools.builtin.data.table import Table
from toolrig.tools.errors import ToolArgumentError

_UNIT = re.compile(
    r"(?i)(?<![制填编报]制)(?<![填编]报)单位\s*[:：]|\b(?:units?|currency|einheit|währung|unité|devise)\s*:|[(（][千万亿百]*元[)）]"
    r"|\b(?:in|en) (?:\S+ )?(?:thousands|millions|billions|tausend|tsd|mio|teur|milliers|k€)"
)
_MAX_FORMS = 100_000
_SKIPPED = "rowid IN (FROM skipped)"
_BESIDE = 100_000  # added to a column's number, for the column of its currencies
_LONG_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(?<![0-9.eE+-])([0-9]{16,}+)(?![.eE])')


@dataclass
class Loader:
    session: Session
    table: Table
    formats: Mapping[str, str]  # by column name, in lower case
    copy: Path  # in the only folder that the database can read

    def file(self, path: Path, part: str) -> None:
        match sources.signature(path):
            case "book":
                self._grid(
                    copy_table(*sources.choose(sources.open_book(path, self.session), part, path.name), self.copy)
                )
            case "text":
                if not part and path.stat().st_size > delimited.SMALL:
                    refusals = duckdb.InvalidInputException, duckdb.NotImplementedException, csv.Error, UnicodeError
                    with suppress(delimited.IrregularError, *refusals):
                        return self._grid(delimited.copy_by_ends(path, self.copy))
                self._grid(copy_table(delimited.read_whole(path), part, self.copy))
            case _ if part:
                raise ToolArgumentError("it has no sheets or ranges.")
            case "parquet":
                shutil.copyfile(path, self.copy)
                self._typed(f"read_parquet({literal(str(self.copy))})", "Parquet")
            case _:
                self._json(path)
        return None

    def frame(self, frame: Any) -> None:
        if any(getattr(getattr(frame, "index", None), "names", ())):  # a named index is data
            frame = frame.reset_index(allow_duplicates=True)
        if hasattr(frame, "select_dtypes"):  # pandas: days and months are those of the column's own time zone
            frame = frame.copy(deep=False)
            for name, column in frame.select_dtypes("datetimetz").items():
                frame[name] = column.dt.tz_localize(None)
        self.session.connection.register("frame", frame)
        self._typed("frame", "DataFrame")

    def _json(self, path: Path) -> None:
        if not (data := path.read_bytes()):
            raise ToolArgumentError("it is empty.")
        text = data.decode(delimited.encoding(data)).removeprefix("\ufeff")
        if re.search(r"[:,\[]\s*[0-9]{16}", text):  # an id would lose digits as a number
            text = _LONG_NUMBER.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
        self.copy.write_bytes(text.encode())
        # Formats that match nothing keep DuckDB from guessing the order of day and month.
        limit = max(len(data) * 2, 1 << 24)
        options = f"sample_size=-1, dateformat='?%Y', timestampformat='?%Y', maximum_object_size={limit}"
        self.session.rows(f"CREATE TEMP TABLE parsed AS FROM read_json({literal(str(self.copy))}, {options})")
        columns = self.session.rows("DESCRIBE parsed")
        lists = [name for name, kind, *_ in columns if re.fullmatch(r"STRUCT\(.*\)\[\]", kind)]
        if len(lists) == 1 and self.session.rows("SELECT count(*) FROM parsed") == [(1,)] and data.lstrip()[:1] != b"[":
            self._typed(f"(SELECT unnest({identifier(lists[0])}, max_depth := 2) FROM parsed)", "JSON")
            self.table.notes.append(f"the rows are the items of {lists[0]!r}")
        else:
            self._typed("parsed", "JSON")
        self.session.rows("DROP TABLE parsed")

    def _typed(self, source: str, how: str) -> None:
        """Load a source that has types of its own. Its text may still hold dates or amounts."""
        run, stored = self.session.rows, self.table.stored
        described = run(f"DESCRIBE FROM {source}")
        plain = {"JSON": "#{0} ->> '$'", "DOUBLE": "nullif(#{0}, 'NaN')"}
        cells = [plain.get(kind, "#{0}").format(n + 1) + f" AS c{n}" for n, (_, kind, *_) in enumerate(described)]
        run(f"CREATE TABLE {stored} AS SELECT {', '.join(cells)} FROM {source}")
        self.session.store_ids("skipped", [])
        self.table.how = how
        for n, name in enumerate(unique([row[0] for row in described])):
            reading = Reading(described[n][1], CELL)
            if reading.type in ("VARCHAR", "JSON"):
                reading = self._settle(n, name, Locale("."), declared_text=how != "JSON")
            elif reading.type == "DOUBLE":  # money that went through floating point sums exactly as a decimal
                tests = (f"bool_and(abs(c{n}) < 1e{15 - scale} AND round(c{n}, {scale}) = c{n})" for scale in (2, 4))
                exact = run(f"SELECT {', '.join(tests)} FROM {stored}")[0]
                if any(exact):
                    reading = Reading(f"DECIMAL(18,{2 if exact[0] else 4})", CELL)
                    run(f"ALTER TABLE {stored} ALTER c{n} TYPE {reading.type}")
            self.table.columns[name] = n, reading
        self._name_currencies()

    def _grid(self, grid: Grid) -> None:
        run, table = self.session.rows, self.table
        names, written = unique(grid.block.names), grid.examples
        rows = list(map(grid.cut, written))
        examples = [[row[n] for row in rows] for n in range(len(names))]
        shape = Shape.of([list(map(clean, row)) for row in rows], len(names))
        locale = locale_of([*rows[:100], names], grid.sheet.separator)

        readings: dict[int, Reading] = {}
        tidy = all(len(row) == len(names) for row in written)
        for n, (cells, kind) in enumerate(zip(examples, shape.kinds, strict=True)):
            fitting = [cell for cell in cells if kind_of(clean(cell)) in (kind, "empty")]
            reading = typed_reading(names[n], fitting, locale, self.formats.get(names[n].lower()))
            if reading and not reading.provisional:
                readings[n] = reading
                tidy = tidy and len(fitting) == len(cells)
        raw = self._scan(grid, examples, readings, tidy)

        texts = [n for n in range(len(names)) if n not in readings]
        clutter = Clutter(self.session, table, grid.header, shape, texts, raw)
        if clutter.search() and not grid.whole:
            raise delimited.IrregularError
        self.session.store_ids("skipped", clutter.aside)
        if clutter.failures and readings:
            failures = ", ".join(f"bool_or({_failed(f'c{n}', f'raw[{n + 1}]', each)})" for n, each in readings.items())
            (failed,) = run(f"SELECT {failures} FROM {table.stored} WHERE raw IS NOT NULL AND NOT {_SKIPPED}")
            if any(failed):
                readings = {n: each for (n, each), bad in zip(readings.items(), failed, strict=True) if not bad}
                self._scan(grid, examples, readings, tidy=False)

        # Totals are found by their numbers, and their labels then have no say in the other columns' types.
        for n, name in enumerate(names):
            if n not in readings and shape.kinds[n] == "number":
                readings[n] = self._settle(n, name, locale)
        known = len(clutter.aside)
        clutter.find_totals({n: (names[n], each) for n, each in sorted(readings.items()) if each.scale is not None})
        if len(clutter.aside) > known:
            self.session.store_ids("skipped", clutter.aside)
            readings = {n: each for n, each in readings.items() if each.type != "VARCHAR" or each.sql != CELL}
        for n, name in enumerate(names):
            if n not in readings:
                wordy = shape.kinds[n] in ("text", "code") and len(rows) > 100
                readings[n] = Reading("VARCHAR", CELL) if wordy else self._settle(n, name, locale)
            if grid.block.names[n] or self._holds_data(n):
                table.columns[name] = n, readings[n]
        if not table.columns:
            raise ToolArgumentError("it holds no table.")
        self._name_currencies()
        self._describe(grid, clutter)
        clutter.remove()

    def _holds_data(self, n: int) -> bool:
        return bool(
            self.session.rows(f"SELECT 1 FROM {self.table.stored} WHERE c{n} IS NOT NULL AND NOT {_SKIPPED} LIMIT 1")
        )

    def _describe(self, grid: Grid, clutter: Clutter) -> None:
        """Record how the table was read, and what its sheet says beyond the values."""
        table, sheet, block = self.table, grid.sheet, grid.block
        above, below = grid.outside()
        table.aside = [*above, *clutter.listed(), *below]
        table.tables = grid.tables
        units = [
            text for reason, text in table.aside if reason not in ("total", "another table") and _UNIT.search(text)
        ]
        table.notes[:0] = [f"unit line: {text} (numbers are as written, not multiplied)" for text in units[:3]]
        table.notes += sheet.notes
        lines = " and ".join(map(str, range(block.first + 1, block.start + 1)))
        table.how = f"{sheet.how}, header in row {lines}" if lines else sheet.how
        if not lines:
            table.notes.append("it has no header, so its columns are named column1, column2, …")
        if hidden := [row - block.start for row in sheet.hidden if block.start <= row < block.stop]:
            self.session.store_ids("hidden", hidden)
            self.session.rows(f"ALTER TABLE {table.stored} ADD hidden BOOLEAN")
            self.session.rows(f"UPDATE {table.stored} SET hidden = rowid IN (FROM hidden)")
            table.has_hidden_rows = True
        names = {n + block.left: name for name, (n, _) in table.columns.items()}
        for (row, column), why in sorted(sheet.unknown.items(), reverse=True):
            if column in names and block.start <= row < block.stop and row - block.start not in clutter.aside:
                n, reading = table.columns[names[column]]
                doubt = f"the formula in {cell_name(row, column)} has no saved value, and cannot be calculated: {why}"
                table.columns[names[column]] = n, replace(reading, doubt=doubt, choices=())

    def _scan(self, grid: Grid, examples: list[list[str]], readings: dict[int, Reading], tidy: bool) -> str:
        """Read the copy into the table. Returns SQL for the written cells of the rows that failed a reading."""
        width, separator = len(examples), "," if grid.whole else grid.sheet.separator
        values = ", ".join(
            f"{(readings.get(n) or text_reading(examples[n])).of(f'r{n}')} AS c{n}" for n in range(width)
        )
        failed = " OR ".join(["false", *(_failed(f"c{n}", f"r{n}", each) for n, each in readings.items())])

        def scan(selection: str, count: int, options: str) -> None:
            self.session.rows(
                f"""CREATE OR REPLACE TABLE {self.table.stored} AS SELECT {selection} FROM (SELECT *, {values} FROM
                read_csv({literal(str(self.copy))}, columns={dict.fromkeys((f"r{n}" for n in range(count)), "VARCHAR")},
                auto_detect=false, header=false, delim={literal(separator)}, quote='"', escape='"',
                nullstr=[{", ".join(map(literal, NULL_IN_TEXT))}], buffer_size=8388608, {options}))"""
            )

        if tidy and width > 1 and not grid.whole:  # room for failures would cost a clean file a fifth of its time
            with suppress(duckdb.InvalidInputException):
                rest = ", ".join(f"c{n}" for n in range(1, width))
                scan(f"CASE WHEN {failed} THEN error('untidy') ELSE c0 END AS c0, {rest}", width, "null_padding=false")
                return "(NULL::VARCHAR[])"
        cells = ", ".join(f"r{n}" for n in range(width + 1))
        # DuckDB pads short rows on several threads only if no cell spans lines.
        parallel = grid.whole or not any("\n" in cell for cells in examples for cell in cells)
        selection = f"COLUMNS('^c'), CASE WHEN {failed} OR r{width} IS NOT NULL THEN [{cells}] END AS raw"
        scan(selection, width + 1, f"null_padding={not grid.whole}, parallel={parallel}")
        return "raw"

    def _name_currencies(self) -> None:
        columns = self.table.columns
        for name, (n, reading) in list(columns.items()):
            if reading.currencies[1:]:
                columns[unique([*columns, f"{name}_currency"])[-1]] = _BESIDE + n, Reading("VARCHAR", CELL)

    def _settle(self, n: int, name: str, locale: Locale, declared_text: bool = False) -> Reading:
        """Type a column that is held as text, from an example of every form that its cells take."""
        run, stored, cell = self.session.rows, self.table.stored, f"c{n}"
        text = Reading("VARCHAR", CELL)
        cells = f"FROM {stored} WHERE {cell} IS NOT NULL AND NOT {_SKIPPED}"
        first = [clean(value) for (value,) in run(f"SELECT {cell} {cells} LIMIT 200")]
        kind = usual_kind(first)
        if not first:  # a bare NULL suits sum() and LIKE alike
            return Reading("NULL", CELL)
        if kind == "code" or (kind == "text" and not typed_reading(name, first, locale, None)):
            return text
        # Every day is a form of its own, since any one of them may show which field is the month.
        digits = ":[0-9:.]+|[0-9]+:" if kind == "date" else "[0-9]"
        form = f"regexp_replace({cell}, '{digits}', '9', 'g'), strlen({cell}), suffix({cell}, '0')"
        distinct = f"(SELECT {cell}, count(*) AS n {cells} GROUP BY ALL)"
        forms = run(f"SELECT min({cell}), max({cell}), sum(n) FROM {distinct} GROUP BY {form} LIMIT {_MAX_FORMS}")
        counts = {high: 0 for _, high, _ in forms} | {low: count for low, _, count in forms}
        reading, strays = final_reading(name, counts, locale, self.formats.get(name.lower()))
        if declared_text and all(value.isdigit() for value in counts):
            return text
        if reading.type == "VARCHAR" or reading.doubt:
            return reading
        lost = f"{reading.of(cell)} IS NULL AND NOT {is_null_sql(cell)}"
        for (value,) in run(f"SELECT {cell} FROM {distinct} WHERE {lost} LIMIT {len(strays) + 1}"):
            if value not in strays:
                return replace(text, note=f"kept as text, because {value[:40]!r} is no {reading.type}")
        if reading.currencies[1:]:
            sign = currency_sql(cell)
            run(f"ALTER TABLE {stored} ADD c{_BESIDE + n} VARCHAR; UPDATE {stored} SET c{_BESIDE + n} = {sign}")
        run(f"ALTER TABLE {stored} ALTER {cell} TYPE {reading.type} USING {reading.of(cell)}")
        return reading


def _failed(value: str, written: str, reading: Reading) -> str:
    # strptime takes the 26 of 1/2/26 for the year 26 where it expects four digits.
    otherwise = f"{value} < '1000-01-01'" if "strptime" in reading.sql else "false"
    return f"CASE WHEN {value} IS NULL THEN {written} IS NOT NULL AND NOT {is_null_sql(written)} ELSE {otherwise} END"
