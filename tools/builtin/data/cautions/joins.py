"""Cautions about joins that lose rows or count them twice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolrig.tools.builtin.data.cautions.inquiry import Inquiry, figure
from toolrig.tools.builtin.data.columns import identifier
from toolrig.tools.builtin.data.statement import Node, arguments, column_of, is_aggregate, walk


@dataclass
class _Side:
    name: str
    keys: list[str]
    rows: str  # SQL for each key, its number of rows, and their sum of the measure
    measure: str


def check(inquiry: Inquiry) -> Iterator[str]:
    for select, ctes in inquiry.statement.selects:
        where = _conjuncts(select["where_clause"])
        # Whoever asks for the rows that have no match knows of them.
        wants_unmatched = any(node.get("type") == "OPERATOR_IS_NULL" for node in walk(where))
        for join in _joins(select["from_table"]):
            if join["join_type"] in ("INNER", "LEFT", "RIGHT") and join["ref_type"] in ("REGULAR", "CROSS"):
                yield from _check(inquiry, select, ctes, join, wants_unmatched)


def _joins(source: Node) -> Iterator[Node]:
    if source["type"] == "JOIN":
        yield from (*_joins(source["left"]), *_joins(source["right"]), source)


def _conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [each for child in condition["children"] for each in _conjuncts(child)]
    return [condition] if condition else []


def _check(inquiry: Inquiry, select: Node, ctes: list[Node], join: Node, wants_unmatched: bool) -> Iterator[str]:
    sides = _sides(inquiry, select, ctes, join)
    if not sides or sides[0].name == sides[1].name:
        return
    sizes = inquiry.ask(f"SELECT {', '.join(f'(SELECT [max(n), sum(n)] FROM ({side.rows}))' for side in sides)}")
    if not sizes or None in sizes[0][0] + sizes[0][1]:
        return
    (left, right), measured = sizes[0], [side for side in sides if side.measure]
    # The rows that matter are those that are summed, or else those of the side that has many for one.
    for ours in measured or [sides[join["join_type"] == "RIGHT" or (left[0] == 1 < right[0] and left[1] < right[1])]]:
        theirs = sides[ours is sides[0]]
        kept = join["join_type"] == ("LEFT" if ours is sides[0] else "RIGHT")
        paired = f"FROM ({ours.rows}) a LEFT JOIN ({theirs.rows}) b USING (key)"
        keys = "list(coalesce(a.key::VARCHAR, '(empty)') ORDER BY abs(a.total) DESC, a.n DESC, a.key)[:1000]"

        for count, total, shown in inquiry.ask(f"SELECT sum(a.n), sum(a.total), {keys} {paired} WHERE b.n IS NULL"):
            if count and not wants_unmatched:
                facts = _facts(inquiry, ours, theirs, count, total, shown)
                yield inquiry.say("unmatched_kept" if kept else "unmatched", key=", ".join(ours.keys), **facts)
        extra = f"SELECT sum(a.n * (b.n - 1)), sum(a.total * (b.n - 1)), {keys} {paired} WHERE b.n > 1"
        for count, total, shown in inquiry.ask(extra) if ours.measure or min(left[0], right[0]) > 1 else ():
            if count:
                facts = _facts(inquiry, ours, theirs, count, total, shown)
                yield inquiry.say("repeated_keys", key=", ".join(theirs.keys), **facts)


def _facts(inquiry: Inquiry, ours: _Side, theirs: _Side, count: int, total: object, keys: list[str]) -> dict[str, Any]:
    say = inquiry.say
    stake = say("aside", text=say("amount", part=figure(total), column=ours.measure)) if ours.measure and total else ""
    return {"table": ours.name, "other": theirs.name, "count": count, "stake": stake, "shown": say.listed(keys)}


def _sides(inquiry: Inquiry, select: Node, ctes: list[Node], join: Node) -> list[_Side]:
    """Both sides of a join on equal keys. The database tells which expression belongs to which."""
    statement, sources = inquiry.statement, (join["left"], join["right"])

    def on(side: int, selection: str, rest: str = "") -> str:
        return statement.over(sources[side], ctes, selection, rest)

    def belongs(side: int, sql: str) -> bool:
        return bool(inquiry.ask(f"DESCRIBE {on(side, sql)}"))

    keys = [[identifier(name) for name in join["using_columns"]] for _ in sources]
    filters: list[list[str]] = [["true"], ["true"]]
    own = _conjuncts(join.get("condition"))
    for condition in own + _conjuncts(select["where_clause"]):
        text = statement.text(condition)
        pair = [statement.text(condition[key]) for key in ("left", "right") if condition["type"] == "COMPARE_EQUAL"]
        if owners := [side for side in (0, 1) if belongs(side, text)]:
            for side in owners:
                filters[side].append(text)
        elif order := next(
            (each for each in (pair, pair[::-1]) if each and belongs(0, each[0]) and belongs(1, each[1])), None
        ):
            for side in (0, 1):
                keys[side].append(order[side])
        elif condition in own:
            return []  # a range of dates, say, which equal keys do not describe
    summed = [
        node for node in walk(select["select_list"]) if is_aggregate(node) and node["function_name"] in ("sum", "avg")
    ]
    values = [value for node in summed for value in arguments(node) if not node.get("distinct")]
    measures = list(dict.fromkeys(statement.text(value) for value in values if any(map(column_of, walk(value)))))[:5]
    sides = []
    for side in (0, 1) if keys[0] else ():
        measure = next((each for each in measures if belongs(side, each)), "")
        key = f"row({', '.join(keys[side])})" if keys[side][1:] else keys[side][0]
        rows = on(
            side,
            f"{key} AS key, count(*) AS n, sum({measure or 0}) AS total",
            f"WHERE {' AND '.join(filters[side])} GROUP BY 1",
        )
        sides.append(_Side(_name(inquiry, sources[side]), keys[side], rows, measure.replace('"', "")))
    return sides


def _name(inquiry: Inquiry, source: Node) -> str:
    names = {view.stored: view.name for view in inquiry.views}
    tables = (node["table_name"] for node in walk(source) if node.get("type") == "BASE_TABLE")
    return " with ".join(dict.fromkeys(names.get(table, table) for table in tables)) or source.get("alias") or "a list"
