"""What a row's form says of its being a total, before any arithmetic, in powers of ten."""

import re
from collections.abc import Iterator

from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.periods import period_of
from toolrig.tools.builtin.data.shape import SAYS_TOTAL, Row, Shape, label_of, total_label

NAMED = 4.0  # from here on, no arithmetic is needed
PLAIN = 2.6  # "Total", which is also an oil company, a French department and a kind of figure
_SIGN = 1.5
_DATED = -1.2
_ALSO_NAME = re.compile("(?i)total|suma?|somme|ergebnis|累计|汇总")
_OF_WHICH = re.compile(r"(?i)\W*(?:其中|(?:of which|thereof|davon|darunter|dont)\b)")


def hints_for(rows: list[list[str]], shape: Shape) -> Iterator[float]:
    spans = [[period.days if (period := period_of(row[n])) else 0 for n in shape.naming[:2]] for row in rows]
    for position, row in enumerate(rows):
        near = spans[max(0, position - 1) : position + 2]
        is_longer = any(own > other > 0 for each in near for own, other in zip(spans[position], each, strict=True))
        is_dated = any(kind_of(row[n]) == shape.kinds[n] == "date" for n in shape.naming)
        signs = bool(shape.missing_names(row)) + bool(shape.misfits(row))
        yield _of_label(row, shape, is_longer) + _SIGN * signs + _DATED * is_dated


def _of_label(row: Row, shape: Shape, is_longer: bool) -> float:
    """`is_longer` if it names a longer period than its neighbour, as Q1 does beside March."""
    label = total_label(row)
    if SAYS_TOTAL.fullmatch(label):
        return PLAIN if _ALSO_NAME.fullmatch(label) else NAMED + 0.5
    if is_longer:
        return PLAIN
    if label and label == label_of(row):  # further along, the word is part of a remark
        return _SIGN
    return PLAIN - _SIGN if shape.missing_names(row) == len(shape.naming) > 0 else 0


def says_part(row: Row) -> bool:
    return any(map(_OF_WHICH.match, row))
