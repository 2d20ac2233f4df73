"""A table in the database, and what is known of how it was read."""

from dataclasses import dataclass, field
from typing import Any

from toolrig.tools.builtin.data.columns import Reading


@dataclass(eq=False)
class Table:
    """Its columns are stored as c0, c1, …

    Attributes:
        size: Roughly, in bytes.
        aside: The rows that are not data: the reason, and the row's text.
        cautions: For each, the column that it concerns ("" for all), the key of its text and that text's fields.
        tables: If its sheet has several, the part of each one's name after the #, and a few words on it.
        has_totals: The rows set aside as totals are stored too, under its name with `_totals` added.
        has_hidden_rows: It has one more stored column, `hidden`.
        facts: The answers to questions about it, kept for later queries.
    """

    stored: str
    size: int = 0
    how: str = ""
    columns: dict[str, tuple[int, Reading]] = field(default_factory=dict)
    aside: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cautions: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)
    tables: dict[str, str] = field(default_factory=dict)
    has_totals: bool = False
    has_hidden_rows: bool = False
    facts: dict[str, list[Any]] = field(default_factory=dict)
