"""An answered query, and the ways to question it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import duckdb

from toolrig.tools.builtin.data.columns import identifier
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.data.statement import Statement, columns_in
from toolrig.tools.builtin.data.view import View
from toolrig.tools.builtin.data.wording import Wording

NUMBER = re.compile(r"DECIMAL\([0-9,]+\)|DOUBLE|FLOAT|U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER")
_NO_MEASURE = re.compile(
    r"(?i)(?<![a-z])(?:id|no|nr|number|code|year|month|rate|age)\W*$|[号码率]|年份|单价|unit.?price"
)
_COMPARED = 10_000


@dataclass
class Inquiry:
    session: Session
    statement: Statement
    sql: str
    views: list[View]
    rows: list[tuple[Any, ...]]
    say: Wording
    incomplete: list[Any] = field(default_factory=list)

    def ask(self, sql: str) -> list[Any]:
        """The rows of a question. One that does not suit this query, or is too much for the memory, has none."""
        try:
            return self.session.rows(sql)
        except duckdb.Error:
            return []

    def fact(self, view: View, sql: str, ask: Callable[[str], list[Any]] | None = None) -> list[Any]:
        """The rows of a question about a view, which it calls `t`."""
        facts, sql = next(iter(view.tables.values())).facts, f"WITH t AS NOT MATERIALIZED ({view.sql()}) {sql}"
        if (rows := facts.get(sql)) is None:
            if len(facts) > 200:
                facts.clear()
            rows = facts[sql] = (ask or self.ask)(sql)
            self.session.check()
        return rows

    def mentioned(self, view: View, kind: str = ".*") -> list[str]:
        """The view's columns of this type that the query names."""
        columns = view.columns.items()
        return [
            name
            for name, each in columns
            if name.lower() in self.statement.names and re.fullmatch(kind, each.type) and not each.doubt
        ]

    @cached_property
    def summed(self) -> set[str]:
        return columns_in(
            [node.get("arguments") for node in self.statement.aggregates if node["function_name"] in ("sum", "avg")]
        )

    def under(self, view: View, variant: str) -> Counter[str]:
        """The answer if the view, which `variant` calls `t`, were that."""
        sql = f"WITH {view.stored} AS (WITH t AS NOT MATERIALIZED ({view.sql()}) {variant}) FROM ({self.sql})"
        return self._outcome(sql)

    def changes(self, view: View, variant: str) -> bool:
        return self.under(view, variant) != self.outcome

    @cached_property
    def outcome(self) -> Counter[str]:
        return self._outcome(self.sql) if len(self.rows) > _COMPARED else _comparable(self.rows)

    def _outcome(self, sql: str) -> Counter[str]:
        if len(self.rows) > _COMPARED:
            return _comparable(self.ask(f"SELECT count(*), sum(hash(a)) FROM (FROM ({sql}) LIMIT 2000000) AS a"))
        try:
            return _comparable(self.session.fetch(sql, _COMPARED + 1)[2])
        except duckdb.Error:
            return Counter(["failed"])

    def stake(self, view: View, rows: str, measures: list[str] | None = None) -> tuple[int, str]:
        """How many rows a query on `t` gives, and in words what they hold of the view's amounts."""
        if measures is None:
            numbers = [name for name, each in view.columns.items() if NUMBER.fullmatch(each.type) and not each.doubt]
            # Whole numbers that the query does not add up may be ids.
            amounts = [
                name for name in numbers if "INT" not in view.columns[name].type and not _NO_MEASURE.search(name)
            ]
            measures = [name for name in numbers if name.lower() in self.summed] or amounts
        sums = "".join(f", sum({identifier(name)})" for name in measures[:3])
        found = self.fact(view, f"FROM (SELECT count(*){sums} FROM ({rows})), (SELECT 0{sums} FROM t)")
        count, *figures = found[0] if found else [0]
        parts, wholes = figures[: len(figures) // 2], figures[len(figures) // 2 + 1 :]
        held = [
            self.say("share", part=figure(part), whole=figure(whole), column=name)
            for name, part, whole in zip(measures, parts, wholes, strict=False)
            if part
        ]
        return count, self.say("aside", text="; ".join(held)) if held else ""


def figure(value: Any) -> str:
    return f"{round(value, 4):,}" if isinstance(value, float) else f"{value or 0:,}"


def _comparable(rows: list[Any]) -> Counter[str]:
    """Rows in any order, without the noise of floating point."""
    return Counter(
        repr(
            [
                f"{cell:.9g}" if isinstance(cell, float) else cell.normalize() if isinstance(cell, Decimal) else cell
                for cell in row
            ]
        )
        for row in rows
    )
