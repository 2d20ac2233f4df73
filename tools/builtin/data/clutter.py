"""Finds the rows inside a loaded table that are not data: headings, repeated headers, shifted rows and totals.

SQL picks the suspects, and Python judges them. In a small table every row is a suspect.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

from toolrig.tools.builtin.data.columns import Reading, clean, literal
from toolrig.tools.builtin.data.hints import NAMED, PLAIN, hints_for, says_part
from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.data.shape import (
    MENTIONS_TOTAL,
    SAYS_TOTAL,
    VALUES,
    Shape,
    has_values,
    is_prose,
    label_of,
    row_text,
    total_label,
)
from toolrig.tools.builtin.data.sums import PART, Line
from toolrig.tools.builtin.data.table import Table
from toolrig.tools.builtin.data.totals import find_totals, may_cover_all

_EDGE_ROWS = 60
_MAX_MISFITS = 10_000
_MAX_WEIGHED = 200_000  # rows, in which totals with no label are looked for
_IN_GAP = "t.rowid BETWEEN first AND last"
_SHIFTED = "shifted cells"


@dataclass
class Clutter:
    """The search in one table, whose columns are c0, c1, … and whose rows keep the file's order.

    Attributes:
        texts: The columns that are held as text.
        raw: SQL for the cells as written, which only the rows that failed a conversion have.
        rows: The suspects by row id. Each has one more cell than the header, for any surplus.
        aside: The reason why a row is not data, by row id.
    """

    session: Session
    table: Table
    header: list[list[str]]
    shape: Shape
    texts: list[int]
    raw: str
    rows: dict[int, list[str]] = field(default_factory=dict)
    aside: dict[int, str] = field(default_factory=dict)
    hints: dict[int, float] = field(default_factory=dict)
    count: int = 0
    failures: int = 0  # rows with a cell that was not converted

    def search(self) -> bool:
        """Set aside what needs no arithmetic. Returns whether the rows may be several tables or groups."""
        ((count, self.failures),) = self.session.rows(f"SELECT count(*), count({self.raw}) FROM {self.table.stored}")
        self.count = count
        self._fetch(f"rowid < {_EDGE_ROWS}")
        self._fetch(f"rowid >= {max(_EDGE_ROWS, count - _EDGE_ROWS)}")
        if count > _EDGE_ROWS * 2:
            for condition in self._conditions():
                self._fetch(condition)
        rows = sorted(self.rows.items())
        # A table that opens with a line of words has headings. In another, such a line goes on from the row above.
        lone = {id_ for id_, row in rows if self.shape.sparse(row) and not has_values(row)}
        headed = 1 < len(lone) <= len(rows) / 2 and rows[0][0] in lone and len(self.shape.usual) > 2
        self._weigh()
        for id_ in sorted(self.rows):
            if reason := self._reason(id_, headed):
                self.aside[id_] = reason
        return headed or any(
            id_ - 1 in lone if row[:-1] in self.header else self.shape.misfits(row) and not has_values(row)
            for id_, row in rows[1:]
            if id_ not in lone
        )

    def find_totals(self, measures: dict[int, tuple[str, Reading]]) -> None:
        """Set aside the totals, now that the `measures` hold numbers."""
        findings = find_totals(lines := self._lines(measures))
        if findings.has_groups and _EDGE_ROWS * 2 < self.count <= _MAX_WEIGHED:
            self._fetch("true")
            self._weigh()
            findings = find_totals(lines := self._lines(measures))
        self.aside |= {line.id: line.role for line in lines if line.role}
        self.aside |= {line.id: "total" for line in findings.totals}
        named = list(measures.values())
        if doubtful := findings.doubtful:
            rows = "; ".join(row_text(line.cells) for line in doubtful[:3])
            for n, (name, reading) in enumerate(named):
                if stake := sum(line.values[n] for line in doubtful):
                    facts = {"count": len(doubtful), "stake": _figure(stake, reading), "shown": rows}
                    self.table.cautions.append((name, "possible_totals", facts))
        for n, run in findings.unequal.items():
            (name, reading), line, real = named[n], run.total, run.sums[n]
            facts = {"stated": _figure(line.values[n], reading), "real": _figure(real, reading)}
            self.table.cautions.append((name, "unequal_total", facts | {"label": total_label(line.cells)}))

    def listed(self) -> list[tuple[str, str]]:
        return [(reason, row_text(self.rows[id_])) for id_, reason in sorted(self.aside.items())]

    def remove(self) -> None:
        """Take the rows that were set aside, and the empty ones, out of the table."""
        run, stored, width = self.session.rows, self.table.stored, len(self.shape.kinds)
        if shifted := [text for reason, text in self.listed() if reason == _SHIFTED]:
            self.table.cautions.append(("", "shifted", {"count": len(shifted), "shown": "; ".join(shifted[:3])}))
        self._join_continuations()
        if found := [id_ for id_, reason in self.aside.items() if reason in ("total", PART)]:
            self.session.store_ids("suspects", found)
            run(f"CREATE TABLE {stored}_totals AS FROM {stored} WHERE rowid IN (FROM suspects)")
            self.table.has_totals = True
        if self.aside:
            run(f"DELETE FROM {stored} WHERE rowid IN (FROM skipped)")
        if width > 1:
            run(f"DELETE FROM {stored} WHERE {' AND '.join(f'c{n} IS NULL' for n in range(width))}")

    def _join_continuations(self) -> None:
        lines = [id_ for id_, reason in self.aside.items() if reason == "continuation"]
        for n, reading in self.table.columns.values() if lines else ():
            texts: dict[int, list[str]] = {}
            for id_ in lines if reading.type == "VARCHAR" and n < len(self.shape.kinds) else ():
                if self.rows[id_][n]:
                    owner = next(above for above in range(id_, -2, -1) if self.aside.get(above) != "continuation")
                    texts.setdefault(owner, []).append(self.rows[id_][n])
            if texts:
                more = literal(json.dumps({id_: " ".join(parts) for id_, parts in texts.items()}))
                self.session.rows(
                    f"""UPDATE {self.table.stored} AS t SET c{n} = concat_ws(' ', c{n}, more.value ->> '$')
                    FROM json_each({more}) AS more WHERE t.rowid = more.key::BIGINT"""
                )

    def _lines(self, measures: dict[int, tuple[str, Reading]]) -> list[Line]:
        """The suspects' numbers, and the sums of the plain rows between them."""
        run, stored = self.session.rows, self.table.stored
        if not self.rows:
            return []
        if some := self.count > len(self.rows):
            self.session.store_ids("suspects", self.rows)

        cells = (
            f"coalesce(try((c{n} * {10 ** (each.scale or 0)}::HUGEINT)::HUGEINT), 0)"
            for n, (_, each) in measures.items()
        )
        whole = f"[{', '.join(cells)}]"
        found = run(f"SELECT rowid, {whole} FROM {stored}" + " WHERE rowid IN (FROM suspects)" * some + " ORDER BY 1")
        lines = [
            Line(id_, values, self.rows[id_][:-1], hint=self.hints[id_], role=self.aside.get(id_, ""))
            for id_, values in found
        ]
        gaps = [[a.id + 1, b.id - 1] for a, b in pairwise(lines) if b.id - a.id > 1]
        if gaps and self.count > _EDGE_ROWS * 2 and may_cover_all(lines):
            sums = "".join(f", sum(c{n}) AS c{n}" for n in measures)
            # Testing each row against each gap is the quickest way only while there are few.
            join, test = ("ASOF JOIN", "t.rowid >= first WHERE t.rowid <= last") if gaps[9:] else ("JOIN", _IN_GAP)
            found = run(
                f"""SELECT first, size, {whole} FROM (SELECT first, count(*) AS size{sums} FROM {stored} AS t
                {join} (SELECT gap[1] AS first, gap[2] AS last FROM (SELECT unnest('{gaps}'::BIGINT[][]) AS gap))
                ON {test} GROUP BY first)"""
            )
            lines += [Line(first, values, count=size) for first, size, values in found]
        return sorted(lines, key=lambda line: line.id)

    def _weigh(self) -> None:
        ids = sorted(self.rows)
        self.hints = dict(zip(ids, hints_for([self.rows[id_][:-1] for id_ in ids], self.shape), strict=True))

    def _fetch(self, condition: str) -> None:
        sql = f"SELECT rowid, {self._cells} FROM {self.table.stored} WHERE {condition}"
        found = {id_: [clean(cell or "") for cell in row] for id_, row in self.session.rows(sql)}
        self.rows = {id_: row for id_, row in found.items() if any(row)} | self.rows

    @property
    def _cells(self) -> str:
        return f"coalesce({self.raw}, [{', '.join(f'c{n}::VARCHAR' for n in range(len(self.shape.kinds)))}, NULL])"

    def _conditions(self) -> Iterator[str]:
        """SQL for each kind of suspect. Apart, they let DuckDB skip whole blocks of rows."""
        raw, kinds, usual = self.raw, self.shape.kinds, self.shape.usual
        gappy = " OR ".join([f"{raw} IS NOT NULL", *(f"c{n} IS NULL" for n in usual)])
        words = ", ".join([*(f"c{n}" for n in self.texts), f"{raw}::VARCHAR"])
        labelled = f"regexp_matches(concat_ws('|', {words}), {literal(MENTIONS_TOTAL.pattern)})"
        # Subtotals in rows with no gap come in series, so one shows near an end. That spares most files a search.
        ordinary = (row for row in self.rows.values() if not self.shape.gaps(row) and not self.shape.misfits(row))
        labels = {label for row in ordinary if (label := total_label(row))}
        yield labelled if len(labels) > 1 or any(map(SAYS_TOTAL.fullmatch, labels)) else f"({gappy}) AND {labelled}"
        yield f"{raw}[-1] IS NOT NULL"
        held = (f"NOT regexp_matches(c{n}, '[0-9]|^.?.?$')" for n in self.texts if kinds[n] in ("number", "date"))
        yield f"{' OR '.join([f'{raw} IS NOT NULL', *held])} LIMIT {_MAX_MISFITS}"
        if nameless := [f"c{n} IS NULL" for n in usual if kinds[n] != "number"]:
            yield " AND ".join(nameless)
        if valueless := [f"c{n} IS NULL" for n in usual if kinds[n] in VALUES]:
            yield f"{' AND '.join(valueless)} AND list_count({self._cells}) * 2 <= {len(kinds)}"
        for line in self.header:
            n, name = next((n, name) for n, name in enumerate(line) if name)
            yield f"c{n} = {literal(name)}" if n in self.texts else f"c{n} IS NULL AND {raw}[{n + 1}] = {literal(name)}"

    def _reason(self, id_: int, headed: bool) -> str:
        shape, (*cells, surplus) = self.shape, self.rows[id_]
        if cells in self.header:
            return "repeated header"
        misfits, label = shape.misfits(cells), label_of(cells)
        if self.hints[id_] > NAMED:
            return "total"
        if id_ and says_part(cells) and self.hints.get(id_ - 1, 0) < PLAIN:  # the parts of a total are its rows
            return PART
        if not shape.fits(cells) and not SAYS_TOTAL.fullmatch(label):
            if len(misfits) > 1 or (misfits and (shape.sparse(cells) or is_prose(label))):
                return "heading or remark"
            if shape.sparse(cells) and len(shape.usual) > 1 and any(shape.kinds[n] in VALUES for n in shape.usual):
                if headed or (is_prose(label) and cells[shape.usual[0]]):
                    return "heading or remark"
                if not cells[shape.usual[0]] and not has_values(cells):
                    return "continuation"
        # 1,234.50 without quotes, or a comma in a name, has moved the cells after it.
        if surplus and (misfits or re.match("[0-9]", surplus) or shape.kinds[-1] != "number"):
            return _SHIFTED
        words = (cell for n, cell in enumerate(cells) if n in shape.usual and shape.kinds[n] == "text")
        if misfits and any(kind_of(cell) in ("number", "date") for cell in words):
            return _SHIFTED
        if surplus:
            self.table.notes.append(f"a cell beyond the last column is left out of the row {row_text(self.rows[id_])}")
        return ""


def _figure(units: int, reading: Reading) -> str:
    return f"{Decimal(units).scaleb(-(reading.scale or 0)):,f}"
