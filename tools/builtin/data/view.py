"""What a name in a query stands for: one loaded table or several, under their columns' real names."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from toolrig.tools.builtin.data.columns import Reading, identifier, literal
from toolrig.tools.builtin.data.header import unique
from toolrig.tools.builtin.data.table import Table
from toolrig.tools.builtin.data.wording import Wording

HIDDEN = "hidden_row"
_SHOWN = 5
_WIDE_DECIMAL = r"^DECIMAL\(18,", "DECIMAL(38,"  # stored narrow for speed; products of amounts need the room


@dataclass
class View:
    """The tables under one name.

    Attributes:
        stored: Its name in the database.
        labels: The texts that the query picks rows by. A total with such a label is there to be picked.
        shows_hidden: It has a column that says which rows are hidden.
        multiplies: The query may multiply amounts.
    """

    name: str
    stored: str
    tables: dict[str, Table]
    labels: frozenset[str] = frozenset()
    shows_hidden: bool = False
    multiplies: bool = False

    @cached_property
    def columns(self) -> dict[str, Reading]:
        """Each column, as the first table that has values in it reads it."""
        found: dict[str, tuple[str, Reading]] = {}
        for table in self.tables.values():
            for name, (_, reading) in table.columns.items():
                if name.lower() not in found or found[name.lower()][1].type == "NULL":
                    found[name.lower()] = name, reading
        return dict(found.values())

    @cached_property
    def file_column(self) -> str:
        """For a pattern, the column that gives each row's file."""
        return unique([*self.columns, "filename"])[-1] if list(self.tables) != [self.name] else ""

    def lacking(self, column: str) -> list[str]:
        """The tables that do not have a column."""
        return [name for name, table in self.tables.items() if column.lower() not in map(str.lower, table.columns)]

    def sql(self, strict: bool = False, visible: bool = False) -> str:
        """If `strict`, an ambiguous column fails the query that evaluates it. `visible` leaves out hidden rows."""
        selects = []
        for name, table in self.tables.items():
            cells = []
            for column, (n, reading) in table.columns.items():
                value = f"error({literal(refusal(name, column, reading))})" if reading.doubt else f"c{n}"
                kind = re.sub(*_WIDE_DECIMAL, reading.type) if self.multiplies else reading.type
                value = "NULL" if kind == "NULL" else f"{value}::{kind}"
                cells.append(f"{f'c{n}' if reading.doubt and not strict else value} AS {identifier(column)}")
            cells += [f"{literal(name)} AS {identifier(self.file_column)}"] if self.file_column else []
            cells += [f"{'hidden' if table.has_hidden_rows else 'false'} AS {HIDDEN}"] if self.shows_hidden else []
            select = f"SELECT {', '.join(cells)} FROM {table.stored}"
            selects.append(select + " WHERE NOT hidden" * (visible and table.has_hidden_rows))
            texts = [f"c{n}" for n, reading in table.columns.values() if reading.type == "VARCHAR"]
            if table.has_totals and self.labels and texts:
                labels = ", ".join(map(literal, sorted(self.labels)))
                picked = (
                    f"{cell} IN (SELECT unnest([{labels}]) EXCEPT SELECT {cell} FROM {table.stored})" for cell in texts
                )
                selects.append(f"{select}_totals WHERE {' OR '.join(picked)}")
        while len(selects) > 1:  # in pairs, since a chain of a thousand is too deep to bind
            selects = [
                " UNION ALL BY NAME ".join(f"({each})" for each in selects[n : n + 2])
                for n in range(0, len(selects), 2)
            ]
        return selects[0]

    def notes(self, names: set[str] | None) -> Iterator[str]:
        """How its tables were read, as far as it concerns the columns with these names, or all."""
        for name, table in self.tables.items():
            notes = table.notes[: _SHOWN * 2]
            if table.aside:
                # Rows that may be data come first, and then the totals.
                last = ("total", "title", "footer", "repeated header", "another table")
                ranked = sorted(table.aside, key=lambda row: last.index(row[0]) if row[0] in last else -1)
                rows = "; ".join(f"{text[:100]} ({reason})" for reason, text in ranked[:_SHOWN])
                more = "; describe_data lists the rest" * (len(ranked) > _SHOWN)
                notes.append(f"{len(ranked)} {'rows' if ranked[1:] else 'row'} set aside: {rows}{more}")
            for column, (_, reading) in table.columns.items():
                notes += (
                    [f"{column}: {reading.note}"] if reading.note and (names is None or column.lower() in names) else []
                )
            yield from (f"{name}: {note}" for note in notes)

    def cautions(self, say: Wording) -> Iterator[tuple[str, str]]:
        """What reading its tables left in doubt, each with the column that it concerns, or "" for all."""
        for name, table in self.tables.items():
            yield from ((column, say(key, table=name, column=column, **facts)) for column, key, facts in table.cautions)

    def other_tables(self, say: Wording) -> Iterator[str]:
        for name, table in self.tables.items():
            if names := [f"'{name.partition('#')[0]}#{part}' ({about})" for part, about in table.tables.items()]:
                others = say("comma").join(names[1:11])
                yield say("other_tables", table=name, count=len(names), own=names[0], others=others)

    def listing(self) -> str:
        columns = [
            f"{identifier(name)} {each.type}" + f" ({each.note})" * bool(each.note)
            for name, each in self.columns.items()
        ]
        columns += [f"{identifier(self.file_column)} VARCHAR"] if self.file_column else []
        notes = [f" Note: {note}." for table in self.tables.values() for note in table.notes]
        return f"The columns of {self.name} are {', '.join(columns)}.{''.join(notes[:_SHOWN])}"


def refusal(name: str, column: str, reading: Reading) -> str:
    """Why a column cannot be used."""
    if not reading.choices:
        advice = "Open the workbook in a spreadsheet and save it."
        return f'The column "{column}" of {name} is unknown: {reading.doubt}. {advice}'
    choices = " or ".join(f"formats={json.dumps({column: each}, ensure_ascii=False)}" for each in reading.choices)
    advice = f"Do not guess: unless the user has said which, ask the user. Then pass {choices}."
    return f'The column "{column}" of {name} is ambiguous: {reading.doubt}. {advice}'
