"""What a table's rows are like, and the ways in which one row can differ from the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from toolrig.tools.builtin.data.columns import clean
from toolrig.tools.builtin.data.inference import Kind, kind_of, usual_kind

Row = Sequence[str]

SAMPLE = 30  # rows, from which a shape is taken
VALUES = ("number", "date", "code")
_CHINESE = "[合小总總共累] *[计計]|汇总|總和|总和"
_WORDS = (
    "(?:grand |sub[- ]?|sous[- ]|running )?tota(?:ls?|le|les|ux)(?: général| general)?|sum|somme|suma|totaal"
    "|(?:gesamt|zwischen|end)?summe|gesamt(?:ergebnis|betrag)?|insgesamt|ergebnis"
)
MENTIONS_TOTAL = re.compile(rf"(?i)(?:^|[^a-z])(?:{_WORDS})(?:[^a-z]|$)|{_CHINESE}|全[国省市年]")
SAYS_TOTAL = re.compile(
    rf"(?i)\W*(?:{_WORDS}|(?:本[页月年期日])?(?:{_CHINESE})(?:金额)?"
    r"|.*(?:[小合总總][计計]|subtotal)|subtotal.*)\s*(?:[(（].*[)）])?\W*"
)
_PROSE = re.compile(r"^[#*©※]|^[(\[]?[0-9][)\]]|^[-=_]{3}|[：。；]|:(?![0-9/])|^[^,]* .* .*[.!]$")


def is_prose(cell: str) -> bool:
    """Whether a cell is a caption or a sentence."""
    return kind_of(cell) == "text" and bool(_PROSE.search(cell[:300]))


def has_values(row: Row) -> bool:
    return any(kind_of(cell) in VALUES for cell in row)


def label_of(row: Row) -> str:
    return next(filter(None, row), "")


def total_label(row: Row) -> str:
    labels = [cell for cell in row if len(cell) < 60 and MENTIONS_TOTAL.search(cell)]
    return next(filter(SAYS_TOTAL.fullmatch, labels), label_of(labels))


def row_text(row: Row) -> str:
    return " | ".join(filter(None, row))[:300]


@dataclass(frozen=True)
class Shape:
    kinds: list[Kind]
    usual: list[int]  # the columns that nearly every row fills

    @classmethod
    def of(cls, rows: list[list[str]], width: int) -> "Shape":
        """The shape of some rows of that width. Sparse ones, and words below the last value, have no say."""
        last = next((n for n in reversed(range(len(rows))) if has_values(rows[n])), len(rows))
        rows = rows[: last + 1]
        sizes = [width - row.count("") for row in rows]
        wide = sorted(size for size in sizes if size > 1) or [1]
        full = [row for row, size in zip(rows, sizes, strict=True) if size * 2 > wide[len(wide) * 3 // 4]]
        columns = list(zip(*full, strict=True)) or [()] * width
        usual = [n for n, cells in enumerate(columns) if len(full) - cells.count("") >= 0.7 * len(full) > 0]
        return cls(list(map(usual_kind, columns)), usual)

    @cached_property
    def naming(self) -> list[int]:
        """The usual columns that say what a row is about."""
        return [n for n in self.usual if self.kinds[n] != "number"]

    @cached_property
    def valued(self) -> list[int]:
        return [n for n, kind in enumerate(self.kinds) if kind in VALUES]

    def gaps(self, row: Row) -> int:
        return sum(not row[n] for n in self.usual)

    def missing_names(self, row: Row) -> int:
        return sum(kind_of(row[n]) == "empty" for n in self.naming)

    def sparse(self, row: Row) -> bool:
        return self.gaps(row) * 2 >= len(self.usual) > 0

    def misfits(self, row: Row) -> list[str]:
        """The words in columns of values."""
        return [row[n] for n in self.valued if kind_of(row[n]) == "text"]

    def fits(self, row: Row) -> bool:
        """Whether the row has a value in a column of values."""
        return any(kind_of(row[n]) in VALUES for n in self.valued)

    def is_keyed(self, row: Row) -> bool:
        """Whether the row has a date or a code in its place, which titles and summaries lack."""
        return any(kind_of(row[n]) in VALUES for n in self.valued if self.kinds[n] != "number")


class Lines:
    """A sheet's rows. Only those that are looked at are cleaned and padded, as a sheet may have a million."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows, self.width = rows, max(map(len, rows))
        self.sizes = [sum(map(bool, map(str.strip, row))) for row in rows]

    def __getitem__(self, n: int) -> list[str]:
        return [*map(clean, self.rows[n]), *[""] * (self.width - len(self.rows[n]))]

    def shape(self, numbers: Sequence[int]) -> Shape:
        return Shape.of([self[n] for n in numbers[: SAMPLE * 2]], self.width)
