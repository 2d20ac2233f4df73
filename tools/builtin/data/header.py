"""Which lines name a table's columns: the one that names most, and those beside it that tell more columns apart."""

import re
from itertools import islice, pairwise

from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.shape import VALUES, Lines, Row, Shape, has_values, is_prose

YEAR = re.compile("(?:19[5-9]|20[0-9])[0-9](?:[.]?(?:0?[1-9]|1[0-2]))?")
_MAX_LINES = 4


def find_header(lines: Lines, candidates: list[int], data: int, shape: Shape) -> range:
    """The header among the lines of words above the row `data`. It is empty if they do not name half the values."""
    used = [n for n, kind in enumerate(shape.kinds) if kind != "empty"]
    values = [n for n in shape.valued if n in shape.usual]

    def named(row: Row, columns: list[int]) -> float:
        return sum(kind_of(row[n]) != "empty" for n in columns) - any(map(is_prose, row)) / 2

    def told_apart(header: range) -> int:
        names = names_in(lines, header, shape)
        return len({names[n] for n in shape.usual + shape.valued} - {""})

    scores = {n: named(lines[n], used) for n in candidates}
    if not scores:
        return range(data, data)
    line = max(reversed(candidates), key=scores.__getitem__)
    # Any number of lines may come before a header, but only a second line of names or units comes after it.
    if scores.get(line - 1) == scores[line] and line - 2 not in scores:
        line -= 1
    header = range(line, line + 1)
    while len(header) < _MAX_LINES:
        options = [range(header.start, header.stop + 1)] * (header.stop < data)
        if header.start and _may_span(lines[header.start - 1]):
            options.append(range(header.start - 1, header.stop))
        if (best := max([header, *options], key=told_apart)) is header:
            break
        header = best
    return header if named(names_in(lines, header, shape), values) * 2 >= len(values) else range(data, data)


def _may_span(row: Row) -> bool:
    """A title stands in the first column alone."""
    return any(row[1:]) and not any(map(is_prose, row))


def names_in(lines: Lines, header: range, shape: Shape) -> list[str]:
    """Each column's name, such as Q1_Sales where Q1 stands over both Units and Sales."""
    rows = [lines[n] for n in header]
    for upper, lower in pairwise(rows):
        if not any(lower[n] for n in shape.valued[-1:]) and not any(lower[-2:]):
            # The labels are named a line below the figures, and what stands above them is the table's subject.
            upper[:] = ["" if below else above for above, below in zip(upper, lower, strict=True)]
        for n in range(1, lines.width):
            if not upper[n] and lower[n] and lower[n - 1] not in ("", upper[n - 1]):
                upper[n] = upper[n - 1]
    return ["_".join(dict.fromkeys(filter(None, parts))) for parts in zip(*rows, strict=True)]


def header_of_words(lines: Lines, candidates: list[int]) -> range:
    """In a table with no values, the first full line, unless a fuller one soon follows a blank."""
    sizes = lines.sizes
    usual = sorted(sizes[n] for n in candidates)[len(candidates) * 3 // 4]
    plain = (n for n in candidates if sizes[n] * 2 > usual and not any(map(is_prose, lines[n])))
    first, *others = list(islice(plain, 4)) or candidates[:1]
    line = next((n for n in others if not sizes[n - 1] and sizes[n] > sizes[first]), first)
    return range(line, line + 1)


def names_periods(row: Row, below: Row) -> bool:
    """Whether a row's values name columns, as a run of years, months or days does."""
    places = [n for n, cell in enumerate(row) if kind_of(cell) in VALUES]
    cells, under = [row[n] for n in places], [below[n] for n in places]
    if all(kind_of(cell) == "date" for cell in cells):
        kinds = set(map(kind_of, under))
        return "date" not in kinds and ("number" in kinds or len(cells) > 1)
    if all(map(YEAR.fullmatch, cells)):
        return len(set(cells)) > 1 and not all(map(YEAR.fullmatch, under))
    return len(cells) > 2 and cells == [str(n + 1) for n in range(len(cells))] != under and places[0] > 0


def heads(row: Row, below: Row, shape: Shape) -> bool:
    """Whether a first row that holds values is a header all the same, as in `date,10,20` or `region,2026`."""
    has_word = bool(shape.misfits(row))
    only_years = not has_values([cell for cell in row if not YEAR.fullmatch(cell)])
    is_year = any(YEAR.fullmatch(cell) and not YEAR.fullmatch(under) for cell, under in zip(row, below, strict=True))
    return not shape.is_keyed(row) and (has_word or (only_years and is_year))


def unique(names: list[str]) -> list[str]:
    """Names that SQL can tell apart."""
    taken: dict[str, str] = {}
    for position, written in enumerate(names, 1):
        name = base = " ".join(written.replace("\0", "").split()) or f"column{position}"
        copies = 1
        while name.lower() in taken:
            copies += 1
            name = f"{base}_{copies}"
        taken[name.lower()] = name
    return list(taken.values())
