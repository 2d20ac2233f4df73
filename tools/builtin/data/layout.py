"""Finds the tables in a sheet. Each is a run of like rows, and another begins where a line is unlike them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, groupby, pairwise

from toolrig.tools.builtin.data.footer import data_rows
from toolrig.tools.builtin.data.header import YEAR, find_header, header_of_words, heads, names_in, names_periods
from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.shape import (
    SAMPLE,
    SAYS_TOTAL,
    Lines,
    Row,
    Shape,
    has_values,
    is_prose,
    label_of,
    total_label,
)

_DIGIT = re.compile("[0-9]")
_PAGE = re.compile(r"(?i)\b(?:page|seite|continued)\b|第.*页|续")


@dataclass(frozen=True)
class Block:
    """A table's place. Its header is the rows from `first` to `start`, and its data runs on to `stop`."""

    names: list[str]  # of the columns from `left` on; "" where the file gives none
    first: int
    start: int
    stop: int
    title: str
    shape: Shape
    left: int = 0

    @property
    def weight(self) -> int:
        """Width counts for more than length, as a list of an account's details can be longer than its statement."""
        return (self.stop - self.start) * (sum(map(bool, self.names)) or len(self.names)) ** 2


def find_tables(rows: list[list[str]]) -> list[Block]:
    """The tables in reading order. The rows must hold something."""
    blocks = _stacked(rows)
    tops = [0, *(block.stop for block in blocks[:-1])]
    ends = [*(block.first for block in blocks[1:]), len(rows)]
    bands = ([list[str]()] * top + rows[top:end] for top, end in zip(tops, ends, strict=True))
    found = [each for block, band in zip(blocks, bands, strict=True) for each in _side_by_side(band, block)]
    return [block for block in found if block.stop > block.start] or found[-1:]


def main_table(blocks: list[Block]) -> Block:
    """The first that is not much smaller than the largest."""
    most = max(block.weight for block in blocks)
    return next(block for block in blocks if block.weight * 2 > most or not most)


def _stacked(rows: list[list[str]]) -> list[Block]:
    lines = Lines(rows)
    headers = list(_headers(lines))
    ends = [*(header.start for header in headers[1:]), len(rows)]
    *upper, last = (_block(lines, header, end) for header, end in zip(headers, ends, strict=True))
    return [*(block for block in upper if not _is_preamble(lines, block)), last]


def _headers(lines: Lines) -> Iterator[range]:
    """Each table's header. For one that has none, an empty range at its first row."""
    sizes, least = lines.sizes, min(2, max(lines.sizes))
    wide = [n for n, size in enumerate(sizes) if size >= least]
    words: list[int] = []  # the lines without values since the last row of data
    shape, latest, widest = None, range(0), 0  # of the table that is open
    for position, n in enumerate(wide):
        apart, wider = wide[position - 1] != n - 1, sizes[n] > widest
        if not (words or apart or wider) and _DIGIT.search("".join(lines.rows[n])):
            continue
        row, below = lines[n], wide[position : position + SAMPLE]
        if not has_values(row) or (below[1:] and names_periods(row, lines[below[1]])):
            words.append(n)
            continue
        must_open = not shape or (apart and wider and _clashes(row, shape) > bool(latest))
        if must_open or (shape and any(_interrupts(lines, line, shape, widest) for line in words)):
            own = lines.shape([line for line in below if all(sizes[n:line])])  # as far as a blank row
            header = find_header(lines, words, n, own)
            if must_open or (header and not _is_next_page(lines, header, latest)):
                shape, latest, widest = own, header, max(sizes[header.start : header.stop], default=0)
                yield header
        words, widest = [], max(widest, sizes[n])
    rest = [n for n in words if sizes[n] > widest]
    if not shape or sum(not any(map(is_prose, lines[n])) for n in rest) > 2:
        yield header_of_words(lines, rest)


def _clashes(row: Row, shape: Shape) -> int:
    """How many cells are unlike their column."""
    pairs = zip(map(kind_of, row), shape.kinds, strict=True)
    return sum(
        own not in (kind, "empty") and kind != "text" and {own, kind} != {"number", "code"} for own, kind in pairs
    )


def _interrupts(lines: Lines, line: int, shape: Shape, widest: int) -> bool:
    """Whether a line without values is too unlike the table above to be one of its rows."""
    row, size = lines[line], lines.sizes[line]
    after_break = lines.sizes[line - 1] * 2 <= size or size > widest
    years = sum(map(bool, map(YEAR.fullmatch, row)))
    return _clashes(row, shape) + years + after_break > 1 and not SAYS_TOTAL.fullmatch(label_of(row))


def _is_next_page(lines: Lines, header: range, earlier: range) -> bool:
    """Whether a header repeats the one before it, and has no title of its own."""
    title, before = _title(lines, header.start), _title(lines, earlier.start)
    is_new = title and before and title != before and not _PAGE.search(title) and not is_prose(title)
    return not is_new and any(lines[header[-1]] == lines[n] for n in earlier)


def _title(lines: Lines, line: int) -> str:
    """The sparse line of words just above a header."""
    above = next((n for n in range(line - 1, max(-1, line - 4), -1) if lines.sizes[n]), None)
    if above is None or lines.sizes[above] * 2 > lines.sizes[line]:
        return ""
    return label_of(lines[above])[:80] if lines.sizes[above] == 1 or not has_values(lines[above]) else ""


def _block(lines: Lines, header: range, end: int) -> Block:
    body = list(compress(range(header.stop, end), lines.sizes[header.stop : end]))
    if not header and body[1:] and heads(lines[body[0]], lines[body[1]], lines.shape(body[1:])):
        header, body = range(body[0], body[0] + 1), body[1:]
    shape = lines.shape(body)
    body = data_rows(lines, body, shape)
    # A row may have more cells than its header, and the table is not the wider for that.
    lengths = sorted(len(lines.rows[n]) for n in body[: SAMPLE * 2] if lines.sizes[n] > 1) or [1]
    width = max([lengths[(len(lengths) - 1) // 2], *(len(lines.rows[n]) for n in header)])
    names = names_in(lines, header, shape)[:width] or [""] * lengths[-1]
    stop = body[-1] + 1 if body else header.stop
    return Block(names, header.start, header.stop, stop, _title(lines, header.start), shape)


def _is_preamble(lines: Lines, block: Block) -> bool:
    """Whether a block is a list of details, such as an account's number, currency and balance."""
    if block.stop - block.start >= SAMPLE * 2:
        return False
    rows = [cells for n in range(block.first, block.stop) if (cells := list(filter(None, lines[n])))]
    captions = [is_prose(row[0]) for row in rows]
    if all(captions):
        return True
    is_bare, is_short = block.first == block.start, len(rows) < 3
    is_mixed = len({kind_of(row[1]) for row in rows[1:] if row[1:]} - {"empty"}) > 1
    in_pairs = max(len(rows[0]), sum(map(bool, block.names))) < 3
    return (is_short and any(captions)) or is_bare + is_short + in_pairs > 1 or (in_pairs and is_mixed)


def _side_by_side(rows: list[list[str]], block: Block) -> list[Block]:
    """The block, or the tables that empty columns divide it into. An empty column can also be mere spacing."""

    def within(left: int, right: int) -> list[Block]:
        return [replace(each, left=left) for each in _stacked([row[left:right] for row in rows])]

    def is_used(n: int) -> bool:
        return any(block.names[n : n + 1]) or any("".join(row[n : n + 1]).strip() for row in rows[block.first :])

    groups = [list(run) for used, run in groupby(range(len(block.shape.kinds)), is_used) if used]
    cuts = [0]
    for before, group in pairwise(groups if block.first < block.start else []):
        if len(group) > 1 and before[-1] > max(cuts[-1], groups[0][0]):
            ours, theirs = within(cuts[-1], group[0])[-1], within(group[0], group[-1] + 1)[0]
            if _are_apart(ours, theirs, bool(total_label(rows[ours.stop - 1][: group[0]]))):
                cuts.append(group[0])
    return [each for cut in pairwise([*cuts, len(block.shape.kinds)]) for each in within(*cut)] if cuts[1:] else [block]


def _are_apart(ours: Block, theirs: Block, has_total: bool) -> bool:
    """Whether the right one has labels of its own, and either repeats our first name or covers other rows."""
    stands_alone = theirs.shape.kinds[0] != "number" and theirs.shape.valued
    same_rows = ours.start == theirs.start and theirs.stop in (ours.stop, ours.stop - has_total)
    is_twin = theirs.names[0] and theirs.names[0] == label_of(ours.names)
    return bool(is_twin or (stands_alone and (not same_rows or (ours.title and theirs.title))))
