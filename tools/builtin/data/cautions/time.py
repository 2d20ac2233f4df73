"""Cautions about where a period ends."""

import copy
import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from toolrig.tools.builtin.data.cautions.inquiry import Inquiry
from toolrig.tools.builtin.data.columns import identifier
from toolrig.tools.builtin.data.statement import Node, column_of, columns_in, is_aggregate, text_of, walk
from toolrig.tools.builtin.data.view import View

_LABELLING = ("CASE_EXPR", "ARRAY_SLICE")
_LENGTHS = {7, *range(28, 32), *range(89, 93), *range(181, 185), 365, 366}  # a week, a month, … a year


def last_day(inquiry: Inquiry, view: View) -> Iterator[str]:
    """A date that is compared with times stands for its first instant."""
    for column in inquiry.mentioned(view, "TIMESTAMP.*"):
        cell = identifier(column)
        for node in walk(inquiry.statement.tree):
            if node.get("type") not in ("COMPARE_BETWEEN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL"):
                continue
            day = text_of(node.get("upper") or node.get("right", {})) or ""
            if column_of(node.get("input") or node.get("left", {})) != column.lower() or not re.fullmatch(
                "[0-9/-]{8,10}", day
            ):
                continue
            late = f"{cell} > DATE '{day}' AND {cell} < DATE '{day}' + 1"
            count, stake = inquiry.stake(view, f"FROM t WHERE {late}")
            if count and inquiry.changes(view, f"SELECT * REPLACE (if({late}, DATE '{day}', {cell}) AS {cell}) FROM t"):
                yield inquiry.say("last_day", table=view.name, column=cell, day=day, count=count, stake=stake)


def incomplete_periods(inquiry: Inquiry, view: View) -> Iterator[str]:
    """The query's own expression, tried on the days around the data's ends, shows how long its periods are."""
    for column in inquiry.mentioned(view, "DATE|TIMESTAMP.*") if inquiry.statement.aggregates else ():
        cell = identifier(column)
        labels = dict.fromkeys(map(inquiry.statement.text, _labels(inquiry.statement.tree, column.lower())))
        found = labels and inquiry.fact(
            view,
            f"""SELECT min(day), max(day), count(gap), min(gap), quantile_disc(gap, [0.95, 0.995]),
            max([gap, day - DATE '0001-01-01']) FILTER (gap > 0)
            FROM (SELECT day, day - lag(day) OVER (ORDER BY day) AS gap
            FROM (SELECT DISTINCT {cell}::DATE AS day FROM t))""",
        )
        if not found or found[0][2] < 2:
            continue
        ((first, last, count, least, (gap, longest), (widest, after)),) = found
        # Days with no rows are no sign, as long as the data often goes that long without any.
        usual = max(gap * (1.5 if count >= 20 or least >= gap * 0.85 else 3), min(longest, gap * 3))
        if count >= 20 and widest > max(gap * 4, 7):
            resumed = date.min + timedelta(after)
            yield from _hole(
                inquiry, view, column, list(labels)[:5], resumed - timedelta(widest - 1), resumed - timedelta(1)
            )
        for edge, end in (("first", first), ("last", last)):
            periods = [each for label in list(labels)[:5] for each in _period(inquiry, view, column, label, end)]
            if not periods:
                continue
            _, start, stop = min(periods, key=lambda period: period[2] - period[1])
            missing, length = ((end - start) if edge == "first" else (stop - end)).days, (stop - start).days + 1
            if missing <= max(usual, length / 20) or (start <= first and last <= stop):
                continue
            if inquiry.changes(view, f"FROM t WHERE ({cell}::DATE BETWEEN '{start}' AND '{stop}') IS NOT TRUE"):
                inquiry.incomplete += [label for label, *days in periods if days == [start, stop]]
                whole = f"{cell} >= '{stop + timedelta(1)}'" if edge == "first" else f"{cell} < '{start}'"
                facts = {"start": start, "stop": stop, "end": end, "missing": missing, "length": length}
                yield inquiry.say(f"{edge}_period", table=view.name, sql=whole, **facts)


def _hole(inquiry: Inquiry, view: View, column: str, labels: list[str], first: date, last: date) -> Iterator[str]:
    """A stretch with no rows, far longer than any usual one, in a period that the query uses."""
    periods = [each for label in labels for day in (first, last) for each in _period(inquiry, view, column, label, day)]
    within = " OR ".join(f"{identifier(column)}::DATE BETWEEN '{start}' AND '{stop}'" for _, start, stop in periods)
    if periods and inquiry.changes(view, f"FROM t WHERE ({within}) IS NOT TRUE"):
        yield inquiry.say("gap", table=view.name, days=(last - first).days + 1, first=first, last=last)


def _labels(node: Any, column: str) -> Iterator[Node]:
    """The largest expressions that depend on the column alone."""
    function = isinstance(node, dict) and (node.get("class") in ("FUNCTION", "CAST") or node.get("type") in _LABELLING)
    if function and columns_in(node) == {column} and not any(map(_spans_rows, walk(node))):
        node = copy.deepcopy(node)
        for each in filter(column_of, walk(node)):
            each["column_names"] = each["column_names"][-1:]
        yield node
        return
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _labels(child, column)


def _spans_rows(node: Node) -> bool:
    return is_aggregate(node) or node.get("class") in ("WINDOW", "SUBQUERY")


def _period(inquiry: Inquiry, view: View, column: str, label: str, day: date) -> Iterator[tuple[Any, date, date]]:
    """The label that a day gets, and the first and last of the days around it that share it."""
    cell = f"(DATE '{day}' + _n::INT)::{view.columns[column].type} AS {identifier(column)}"
    found = inquiry.fact(
        view,
        f""", days AS (SELECT _n, {label} AS label FROM (SELECT _n, {cell} FROM range(-366, 367) r(_n)))
        SELECT any_value(own.label), max(days._n) FILTER (days._n < 0), min(days._n) FILTER (days._n > 0)
        FROM days, days AS own WHERE own._n = 0 AND days.label != own.label""",
    )
    for own, before, after in found:
        if before and after and after - before - 1 in _LENGTHS and 1 < day.year < 9999:
            yield own, day + timedelta(before + 1), day + timedelta(after - 1)
