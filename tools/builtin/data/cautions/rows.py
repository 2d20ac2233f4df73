"""Cautions about rows that may count when they should not, or not count when they should."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import duckdb

from toolrig.tools.builtin.data.cautions.inquiry import Inquiry
from toolrig.tools.builtin.data.columns import identifier
from toolrig.tools.builtin.data.view import HIDDEN, View

_FEW = 5000


def from_reading(inquiry: Inquiry, view: View) -> Iterator[str]:
    statement = inquiry.statement
    for column, text in view.cautions(inquiry.say):
        if not column or column.lower() in statement.names or (statement.has_star and not statement.aggregates):
            yield text


def other_tables(inquiry: Inquiry, view: View) -> Iterator[str]:
    return view.other_tables(inquiry.say)


def duplicates(inquiry: Inquiry, view: View) -> Iterator[str]:
    """Rows that repeat, where rows differ in so many ways that chance cannot explain it."""
    cells = list(map(identifier, view.columns))
    dated = any(each.type.startswith(("DATE", "TIMESTAMP")) for each in view.columns.values())
    # Without a date, the same row in two files is two months' sales.
    key = ", ".join(cells + [identifier(view.file_column)] * (bool(view.file_column) and not dated))
    # Numbers and dates are quick to compare. With two texts, they leave few rows whose others must be compared too.
    later = [name for name, each in view.columns.items() if each.type == "VARCHAR"][2:]
    quick = ", ".join(identifier(name) for name in view.columns if name not in later)
    suspects, extra = "true", 0
    for compared in dict.fromkeys([quick, key]):
        sql = f"SELECT hash({compared}) AS h FROM t WHERE {suspects}"
        extra, *hashes = inquiry.fact(view, sql, partial(_repeats, inquiry)) if cells[1:] else [0]
        if not extra:
            return
        suspects = f"hash({compared}) IN (SELECT unnest('{hashes}'::UBIGINT[]))" if extra <= _FEW else "true"
    ((total,),) = inquiry.fact(view, "SELECT count(*) FROM t")
    different = total - extra
    counting = "approx_count_distinct({})" if total > 10**5 else "count(DISTINCT hash({}))"
    ways = math.prod(inquiry.fact(view, f"SELECT {', '.join(map(counting.format, cells))} FROM t")[0])
    chance = different * (different - 1) / 2 / max(ways, 1)
    if different * 2 > ways or total > different * 5 or extra <= chance + 4 * math.sqrt(chance) * (chance > 0.5):
        return
    once = f"SELECT DISTINCT ON ({key}) * FROM t WHERE {suspects}"
    if inquiry.changes(view, f"FROM t WHERE NOT {suspects} UNION ALL {once}"):
        count, stake = inquiry.stake(view, f"FROM t WHERE {suspects} EXCEPT ALL {once}")
        star = f"* EXCLUDE ({identifier(view.file_column)})" if view.file_column and dated else "*"
        yield inquiry.say("duplicates", table=view.name, count=count, stake=stake, star=star)


def _repeats(inquiry: Inquiry, sql: str) -> list[Any]:
    """How many hashes occur again, and some of them. Sorting is faster than the database's DISTINCT."""
    try:
        hashes: Any = inquiry.session.connection.execute(sql).fetchnumpy()["h"]
    except duckdb.Error:
        return [0]
    hashes.sort()
    again = hashes[1:][hashes[1:] == hashes[:-1]]
    return [len(again), *again[:_FEW].tolist()]


def hidden(inquiry: Inquiry, view: View) -> Iterator[str]:
    if any(table.has_hidden_rows for table in view.tables.values()) and not view.shows_hidden:
        visible = view.sql(visible=True)
        if inquiry.changes(view, f"FROM ({visible})"):
            count, stake = inquiry.stake(view, f"FROM t EXCEPT ALL FROM ({visible})")
            yield inquiry.say("hidden", table=view.name, count=count, stake=stake, flag=HIDDEN)
