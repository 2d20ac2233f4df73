"""Which of a table's rows are totals, under whatever name, and which stated totals its rows do not reach."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice, product, takewhile

from toolrig.tools.builtin.data.hints import PLAIN
from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.shape import SAYS_TOTAL, total_label
from toolrig.tools.builtin.data.sums import NEW_FORM, PART, Line, Parse, Parser, Run

_LEAST = 0.25  # evidence for each guess, which a long column of ones and twos does not reach
_OWN_NAMES = 1.7  # the evidence of a pivot table's names


@dataclass
class Findings:
    totals: list[Line] = field(default_factory=list)  # beyond those whose role says so
    doubtful: list[Line] = field(default_factory=list)  # kept as data, though they may be totals
    unequal: dict[int, Run] = field(default_factory=dict)  # by column
    has_groups: bool = False  # some lines look like a series of totals with no label


def find_totals(lines: list[Line]) -> Findings:
    data = [line for line in lines if line.is_data]
    if not data:
        return Findings()
    for edge in (data[0], data[-1]) if data[2:] else ():
        if _says_total(edge) and _is_largest(edge, data):  # even if it is out of date
            edge.role = "total"
    parses = list(_parses(lines))
    odds = {parse: _odds(parse, lines) for parse in parses}
    best = max(parses, key=odds.__getitem__)
    unequal = {n: run for run in sorted(best.runs(), key=lambda run: run.sums[-1]) for n in _unequal(run)}
    if any(_mark_further_parts(lines, n, run) for n, run in unequal.items()):
        return find_totals(lines)
    totals = {run.total for run in best.runs()}
    near = max((parse for parse in parses if parse.forms > best.forms), key=odds.__getitem__, default=best)
    doubtful = {run.total for run in near.runs() if odds[near] > odds[best] - 1} | set(filter(_says_total, data))
    return Findings(
        [line for line in lines if line in totals],
        [line for line in lines if line.is_data and line in doubtful and line not in totals],
        unequal,
        any(parse.guessed >= NEW_FORM for parse in parses),
    )


def may_cover_all(lines: list[Line]) -> bool:
    """Whether, to judge by some of a table's lines, the sums of the others are needed."""
    largest = [max(map(abs, column)) for column in zip(*(line.values for line in lines), strict=True)]
    ends = (abs(line.values[n]) == most > 0 for line in (*lines[:1], *lines[-1:]) for n, most in enumerate(largest))
    return any(ends) or any(line.hint > 0 for line in lines)


def _parses(lines: list[Line]) -> Iterator[Parse]:
    """Totals stand below their rows or above them, and the whole may be at the other end from its groups' totals."""
    for order in (lines, lines[::-1]):
        yield from Parser(order).parses()
        whole, *rest = order
        yield from (parse for parse in Parser([*rest, whole]).parses() if parse.run and parse.run.total is whole)


def _says_total(line: Line) -> bool:
    return line.hint >= PLAIN and bool(SAYS_TOTAL.fullmatch(total_label(line.cells)))


def _is_largest(edge: Line, data: list[Line]) -> bool:
    columns = [n for n, value in enumerate(edge.values) if value]
    larger = [all(abs(edge.values[n]) * line.count >= abs(line.values[n]) for line in data) for n in columns]
    return sum(larger) * 2 >= len(larger)


def _odds(parse: Parse, lines: list[Line]) -> float:
    """A hint or a stated total can confirm a guess, but the sums must speak for it too."""
    if parse.guessed < _LEAST * parse.guesses:
        return float("-inf")
    return parse.odds_at(len(lines)) + _OWN_NAMES * (parse.guesses > 1 and _have_own_names(parse, lines))


def _have_own_names(parse: Parse, lines: list[Line]) -> bool:
    """Whether the totals have names of their own while their rows' names recur."""
    totals = {run.total for run in parse.runs()}
    names = {line: tuple(cell for cell in line.cells if kind_of(cell) == "text") for line in lines[:500]}
    own, others = ([name for line, name in names.items() if (line in totals) == side] for side in (True, False))
    return len(set(own) - set(others)) == len(own) and len(set(others)) < len(others)


def _unequal(run: Run) -> Iterator[int]:
    """The columns in which a labelled total is no sum, and no average, rate or closing balance either."""
    for n in run.misses(most=2) if run.total.hint >= PLAIN and total_label(run.total.cells) else ():
        each = [line.values[n] // line.count for line in run.lines if line.is_data]
        if not (each[1:] and min(each) <= run.total.values[n] <= max(each)):
            yield n


def _mark_further_parts(lines: list[Line], n: int, run: Run) -> bool:
    """Only the first of several parts says "of which". A total that is too small shows how many follow it."""
    choices = []
    for position, line in enumerate(lines):
        if line.role == PART:
            rest = list(takewhile(lambda each: not each.role and each.cells, lines[position + 1 : position + 20]))
            room = lines[position - 1].values[n] - line.values[n]
            fitting = takewhile(room.__ge__, accumulate(each.values[n] for each in rest))
            choices.append([rest[:size] for size in range(len(list(fitting)) + 1)])
    for choice in islice(product(*choices), 5000):
        parts = [line for each in choice for line in each]
        if parts and sum(line.values[n] for line in parts) == run.sums[n] - run.total.values[n]:
            for line in parts:
                line.role = PART
            return True
    return False
