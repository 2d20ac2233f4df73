"""Cautions about what a column holds or lacks."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from toolrig.tools.builtin.data.cautions.inquiry import NUMBER, Inquiry, figure
from toolrig.tools.builtin.data.columns import identifier, literal
from toolrig.tools.builtin.data.numbers import currency_in, is_currency
from toolrig.tools.builtin.data.statement import Node, arguments, column_of, columns_in, equalities, walk
from toolrig.tools.builtin.data.view import View

_CURRENCY_NAME = re.compile(r"(?i)(?:.*[ _])?(?:currency(?:[ _]?code)?|ccy|währung|devise|moneda)|.*(?:币种|币别|货币)")
_NOT_MONEY = re.compile(r"(?i)qty|quantity|units?$|count$|weight|menge|数量|件数|销量|重量")
_RATE = re.compile(r"(?i)rate|fx|kurs|汇率")
_UNITS = {"亿": 8, "百万|million": 6, "万": 4, r"千元|thousand|\b000s?\b": 3}
_MAX_SPELLINGS = 500
_ASCII = "".join(map(chr, range(0x21, 0x7F)))
_FULL_WIDTH = "".join(chr(ord(letter) + 0xFEE0) for letter in _ASCII)
_NARROWED = f"translate(nfc_normalize(label), '{_FULL_WIDTH}', {literal(_ASCII)})"
_PLAIN = rf"""lower(if(strlen(label) = length(label) AND NOT regexp_matches(label, '[\t\r\n]'), replace(label, ' ', ''),
    regexp_replace({_NARROWED}, '[\s\pZ\p{{Cf}}]+', '', 'g')))"""


def missing_from_files(inquiry: Inquiry, view: View) -> Iterator[str]:
    for column in inquiry.mentioned(view) if view.file_column else ():
        lacking = view.lacking(column)
        instead = (
            [name for name in view.columns if len({*lacking, *view.lacking(name)}) == len(view.tables)]
            if lacking
            else []
        )
        numeric = bool(NUMBER.fullmatch(view.columns[column].type))
        instead = [name for name in instead if bool(NUMBER.fullmatch(view.columns[name].type)) == numeric]
        scaled = "*" in inquiry.sql.replace("(*)", "") or "/" in inquiry.sql
        named = [name for name in instead if name.lower() in inquiry.statement.names]
        if not lacking or any(scaled or _unit(name) == _unit(column) for name in named):
            continue
        cell, theirs = identifier(column), f"{identifier(view.file_column)} IN ({', '.join(map(literal, lacking))})"
        if numeric and not inquiry.changes(view, f"SELECT * REPLACE (if({theirs}, -1, {cell}) AS {cell}) FROM t"):
            continue
        count, stake = inquiry.stake(view, f"FROM t WHERE {theirs}", instead if numeric else None)
        other = "".join(instead[:1])
        factor = Decimal(10) ** (_unit(other) - _unit(column))
        other, converted = identifier(other), identifier(other) + f" * {factor:f}" * (factor != 1)
        both = inquiry.say("instead", other=other, sql=f"coalesce({cell}, {converted})") if instead else ""
        yield inquiry.say("missing", column=cell, files=inquiry.say.listed(lacking), count=count, stake=stake) + both


def _unit(column: str) -> int:
    """The power of ten that a column's name says its numbers are in."""
    return next((power for word, power in _UNITS.items() if re.search(word, column.lower())), 0)


def currencies(inquiry: Inquiry, view: View) -> Iterator[str]:
    amounts = [
        name
        for name in inquiry.mentioned(view, NUMBER.pattern)
        if not _NOT_MONEY.search(name) and not currency_in(name.upper())
    ]
    if not amounts or not inquiry.statement.aggregates or any(map(_RATE.search, inquiry.statement.names)):
        return
    converted = columns_in([[select["select_list"], select["from_table"]] for select, _ in inquiry.statement.selects])
    joined = {name.lower() for node in walk(inquiry.statement.tree) for name in node.get("using_columns", [])}
    for amount in amounts:
        for column, unit in _currency_columns(inquiry, view, amount):
            sums = f"SELECT {unit}, sum({identifier(amount)}) FROM t WHERE {unit} IS NOT NULL GROUP BY 1 ORDER BY 1"
            totals = [] if column.lower() in converted | joined else inquiry.fact(view, sums)
            if len({currency_in(str(sign).upper()) or sign for sign, _ in totals}) < 2:
                continue
            alone: Counter[str] = Counter()
            for sign, _ in totals[:12]:
                alone += inquiry.under(view, f"FROM t WHERE {unit} = {literal(sign)} OR {unit} IS NULL")
            if inquiry.outcome - alone:
                parts = inquiry.say.listed([f"{sign} {figure(total)}" for sign, total in totals], 6)
                yield inquiry.say("currencies", table=view.name, column=amount, parts=parts, unit=identifier(column))
                break


def _currency_columns(inquiry: Inquiry, view: View, amount: str) -> Iterator[tuple[str, str]]:
    """The columns that may say which currency an amount is in, each with SQL for that currency."""
    texts = [name for name, each in view.columns.items() if each.type == "VARCHAR"]
    others = {f"{name}_currency" for name in view.columns if name != amount}
    first = inquiry.fact(view, f"SELECT {', '.join(map(identifier, texts))} FROM t LIMIT 20") if texts else []
    for name, cells in zip(texts, zip(*first, strict=True), strict=False):
        coded = any(cells) and all(is_currency(cell) for cell in cells if cell)
        if name not in others and (coded or _CURRENCY_NAME.fullmatch(name)):
            yield name, identifier(name)
    signs = {
        name: table.columns[amount][1].currencies for name, table in view.tables.items() if amount in table.columns
    }
    if len(set(filter(None, signs.values()))) > 1:
        cases = " ".join(f"WHEN {literal(name)} THEN {literal(found[0])}" for name, found in signs.items() if found)
        yield view.file_column, f"CASE {identifier(view.file_column)} {cases} END"


def empty_operands(inquiry: Inquiry, view: View) -> Iterator[str]:
    """Arithmetic on an empty cell gives no value, which takes the row's other numbers with it."""
    numbers = {name.lower(): name for name in inquiry.mentioned(view, NUMBER.pattern)}
    for formula in _formulas(inquiry.statement.tree) if len(numbers) > 1 else ():
        names = [name for key, name in numbers.items() if key in formula]
        cells = list(map(identifier, names))
        lost = f"({' OR '.join(f'{cell} IS NULL' for cell in cells)}) AND coalesce({', '.join(cells)}) IS NOT NULL"
        if not names[1:] or not inquiry.fact(view, f"SELECT 1 FROM t WHERE {lost} LIMIT 1"):
            continue
        filled = ", ".join(f"coalesce({cell}, {n + 7}) AS {cell}" for n, cell in enumerate(cells))
        if inquiry.changes(view, f"SELECT * REPLACE ({filled}) FROM t"):
            count, stake = inquiry.stake(view, f"FROM t WHERE {lost}", names)
            yield inquiry.say("operands", table=view.name, columns=inquiry.say.listed(cells), count=count, stake=stake)


def _formulas(node: Any) -> Iterator[set[str]]:
    """The columns of each piece of arithmetic that nothing guards against empty cells."""

    def operands(node: Node) -> set[str]:
        arithmetic = node.get("function_name") in ("+", "-", "*", "/")
        parts = arguments(node) if arithmetic else [node["child"]] if node.get("class") == "CAST" else []
        return set().union(*map(operands, parts)) if parts else {column_of(node)} - {""}

    if isinstance(node, dict) and len(names := operands(node)) > 1:
        yield names
    elif isinstance(node, dict | list) and not (isinstance(node, dict) and node.get("type") == "OPERATOR_COALESCE"):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _formulas(child)


def blank_continuations(inquiry: Inquiry, view: View) -> Iterator[str]:
    """A label that is written only in the first of its rows."""
    names = list(view.columns)
    key = identifier(names[0])
    for column in inquiry.mentioned(view):
        cell, position = identifier(column), names.index(column)
        measure = position and NUMBER.fullmatch(view.columns[column].type)
        if measure or not inquiry.fact(view, f"SELECT 1 FROM t WHERE {cell} IS NULL LIMIT 1"):
            continue
        found = inquiry.fact(
            view,
            f"""SELECT count(*), count_if(blank), count_if(blank AND (same OR keyless)), count_if(NOT blank AND same),
            count_if(again), bool_or(blank AND n = 1) FROM (SELECT {cell} IS NULL AS blank, {key} IS NULL AS keyless,
            {key} = lag({key}) OVER () AS same, {cell} = lag({cell}) OVER () AS again,
            row_number() OVER () AS n FROM t)""",
        )
        total, blank, under_key, filled_under_key, again, opens_blank = found[0] if found else [True] * 6
        numbered = position == 1 and NUMBER.fullmatch(view.columns[names[0]].type) and blank * 3 > total
        continued = (under_key == blank and not filled_under_key) or (numbered and not again)
        filled = f"last_value({cell} IGNORE NULLS) OVER (ROWS UNBOUNDED PRECEDING)"
        if continued and not opens_blank and inquiry.changes(view, f"SELECT * REPLACE ({filled} AS {cell}) FROM t"):
            count, stake = inquiry.stake(view, f"FROM t WHERE {cell} IS NULL")
            sql = f"SELECT * REPLACE ({filled} AS {cell}) FROM '{view.name}'"
            yield inquiry.say("continued", table=view.name, column=cell, count=count, stake=stake, sql=sql)


def spellings(inquiry: Inquiry, view: View) -> Iterator[str]:
    compared = list(equalities(inquiry.statement.tree))
    for column in inquiry.mentioned(view, "VARCHAR"):
        cell, asked = identifier(column), [text for name, text in compared if name == column.lower()]
        counts = f"SELECT {cell} AS label, count(*) AS n FROM t GROUP BY 1"
        # A filter that finds nothing may have a spelling of its own.
        if asked and not any(map(any, inquiry.rows[:2])):
            counts += f" UNION ALL SELECT unnest([{', '.join(map(literal, asked))}]), 0"
        groups = inquiry.fact(
            view,
            f"""SELECT list(label ORDER BY n DESC, label) FROM ({counts}) GROUP BY {_PLAIN}
            HAVING min(label) < max(label) ORDER BY sum(n) DESC, 1 LIMIT {_MAX_SPELLINGS}""",
        )
        alike = [list(dict.fromkeys(labels)) for (labels,) in groups]
        right = {
            label: next((text for text in asked if text in labels), labels[0]) for labels in alike for label in labels
        }
        cases = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in right.items())
        if alike and inquiry.changes(view, f"SELECT * REPLACE (CASE {cell} {cases} ELSE {cell} END AS {cell}) FROM t"):
            rarer = ", ".join(literal(label) for labels in alike for label in labels[1:])
            count, stake = inquiry.stake(view, f"FROM t WHERE {cell} IN ({rarer})")
            shown = inquiry.say.listed([" / ".join(map(repr, labels[:3])) for labels in alike], 3)
            rows = inquiry.say("rarer", count=count, stake=stake) if count else ""
            sql = rf"lower(regexp_replace({cell}, '[\s\pZ]', '', 'g'))"
            yield inquiry.say("spellings", table=view.name, column=cell, shown=shown, rarer=rows, sql=sql)
