"""Parses a list of rows as runs, each followed by its total, and scores the parses.

There is one test: does a row equal the sum of a run of rows that ends just before it? Rows also do so by chance, so
scores are in powers of ten, and 3 means that chance would give a parse once in a thousand times. A match gains more
for every digit, row and column that it takes in, and the row's hint is added. The first total of each form costs 3,
and the rest of its series nothing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from math import gcd, isqrt, log10, prod
from operator import add, sub

from toolrig.tools.builtin.data.hints import PLAIN
from toolrig.tools.builtin.data.shape import total_label

PART = "part of the row above"
NEW_FORM = 3.0
_ANYWHERE = 7.0  # the cost of a run that begins neither at the top nor after a total or a heading
_NO_NEWS = -0.3  # a total of one row, or the same total again
_NEAR = 2  # units from the row before, within which a number is no surprise: in a ranking, most are
_SURELY_TRIED = 5  # totals back; with negative numbers, a sum that is too large may shrink again
_KEPT = 6  # parses, at each row
_RECALLED = 100  # totals, and rows of a run


@dataclass(eq=False)
class Line:
    """One row, or `count` plain rows. Its numbers are whole, in units of their column's last decimal."""

    id: int
    values: list[int]
    cells: list[str] = field(default_factory=list)
    count: int = 1
    hint: float = 0
    role: str = ""  # why it is no data: "total", `PART`, a heading and so on

    @property
    def is_data(self) -> bool:
        return not self.role and any(self.values)


@dataclass
class Run:
    """The lines that `total` may stand for. `sums` are those of the data among them, and last their count."""

    total: Line
    lines: list[Line]
    sums: list[int]

    def matches(self, most: int = 100) -> set[int]:
        """The columns in which the total is the sum, but for the rounding of each part, by up to `most` units."""
        slack = min(self.sums[-1] // 2, isqrt(self.sums[-1]) + 1, most)
        pairs = enumerate(zip(self.total.values, self.sums, strict=False))
        return {n for n, (value, real) in pairs if value and abs(value - real) <= min(slack, abs(value) // 1000)}

    def misses(self, most: int = 100) -> set[int]:
        """The total's other numbers, but for those that every row shares, such as a year."""
        own = enumerate(self.total.values)
        return {n for n, value in own if value and any(line.values[n] != value for line in self.lines)} - self.matches(
            most
        )

    def evidence(self, columns: set[int] | None = None) -> float:
        """How unlikely the matches are by chance, in these columns or in all."""
        ratios, terms, chances = set(), 0, 1  # columns that are multiples of each other count once
        for n in columns or self.matches():
            value, parts = self.total.values[n], [line.values[n] for line in self.lines if line.values[n]]
            unit = abs(value - self.sums[n]) * 4 or gcd(value, *parts)
            if self.total.hint <= 0 and abs(value - self.lines[-1].values[n]) <= _NEAR * unit:
                continue
            ratios.add(abs(value) // unit)
            if len(set(parts)) > 1 and abs(value) > max(map(abs, parts)):
                terms = max(terms, len(parts))
            if parts and min(parts) < 0 < max(parts):  # a sum that goes up and down passes a value many times
                chances = len(parts)
        return (log10(prod(filter(None, ratios))) - log10(chances) + 0.7 * min(max(terms - 2, 0), 4)) or _NO_NEWS

    def overshoots(self) -> bool:
        return all(abs(real) >= abs(value) * 2 for value, real in zip(self.total.values, self.sums, strict=False))

    def distance(self) -> float:
        pairs = zip(self.total.values, self.sums, strict=False)
        return min((abs(real / value - 1) for value, real in pairs if value), default=0)


@dataclass(eq=False)
class Parse:
    """A reading of the lines before `stop`, of which the last is a total or a heading.

    Attributes:
        data: The sums and the count of the data so far.
        run: That of the last line, if it is a total.
        guesses: How many of its totals no label marks out. `guessed` is the evidence of their sums.
        is_series: The last line is such a guess, in a series that ought to go on.
        forms: The hints that its totals have had.
        misses: The columns in which they have not been sums, where a later match is mere chance.
    """

    data: list[int]
    stop: int = 0
    before: "Parse | None" = None
    run: Run | None = None
    odds: float = 0
    guesses: int = 0
    guessed: float = 0
    is_series: bool = False
    forms: frozenset[float] = frozenset()
    misses: frozenset[int] = frozenset()

    def __iter__(self) -> Iterator["Parse"]:
        parse: Parse | None = self
        while parse:
            yield parse
            parse = parse.before

    def runs(self) -> list[Run]:
        return [parse.run for parse in self if parse.run]

    def odds_at(self, position: int) -> float:
        """Lines after a series count against it, though a last short group may be waiting for its total."""
        left = (position - self.stop) * self.is_series
        is_waiting = self.guesses > 1 and left * self.guesses < self.stop
        return self.odds - (0 if not left else 1.5 if is_waiting else _ANYWHERE - NEW_FORM)


class Parser:
    def __init__(self, lines: list[Line]) -> None:
        nothing = [0] * (len(lines[0].values) + 1)
        steps = ([*line.values, line.count] if line.is_data else nothing for line in lines)
        self._running = list(accumulate(steps, lambda sums, step: list(map(add, sums, step)), initial=nothing))
        self._lines, self._forms = lines, Counter(line.hint for line in lines)

    def parses(self) -> list[Parse]:
        """The best few."""
        parses = [Parse(self._running[0])]
        starts: dict[tuple[int, int], int] = {}  # by column and running sum
        for position, (line, running) in enumerate(zip(self._lines, self._running, strict=False)):
            if line.role not in ("", PART):
                parses = [self._given(parse, position) for parse in parses]
            elif line.is_data and line.cells:
                keys = ((n, running[n] - value) for n, value in enumerate(line.values) if value and line.hint >= 0)
                anywhere = {starts[key] for key in keys if key in starts}
                if found := [each for parse in parses for each in self._guesses(parse, position, anywhere)]:
                    parses = _best([*parses, *found], position + 1)
            starts.update(dict.fromkeys(enumerate(running), position))
        return parses

    def _given(self, parse: Parse, position: int) -> Parse:
        """Past a heading, or a total that its label gives away."""
        is_total = self._lines[position].role == "total"
        if not (runs := list(self._runs(parse, position)) if is_total else []):
            return self._past(parse, position, None, parse.odds_at(position) + _NO_NEWS * is_total)
        if matching := [run for run in runs if run.matches()]:
            run = max(matching, key=Run.evidence)
            return self._past(parse, position, run, parse.odds + run.evidence() + PLAIN)
        return self._past(parse, position, min(runs, key=Run.distance), parse.odds_at(position))

    def _guesses(self, parse: Parse, position: int, anywhere: set[int]) -> Iterator[Parse]:
        """Past a line that is taken for a total because it matches a run."""
        line = self._lines[position]
        sums = ((start, list(map(sub, self._running[position], self._running[start]))) for start in anywhere)
        options = [(run, 0.0) for run in self._runs(parse, position)]
        options += [(self._run(start, position, each), _ANYWHERE) for start, each in sums if start > parse.stop]
        is_weak = line.hint < PLAIN
        hint = line.hint / (self._forms[line.hint] if is_weak and line.hint > 0 else 1)  # a common gap says little
        ignored = parse.misses if is_weak else frozenset()
        for run, cost in options:
            if not (columns := run.matches() - ignored):
                continue
            earlier = (each.run.total for each in islice(parse, _RECALLED) if each.run)
            again = any(all(total.values[n] == line.values[n] for n in columns) for total in earlier)
            evidence = (_NO_NEWS if again else run.evidence(columns)) - cost
            misses = run.misses() - ignored if is_weak else set()
            novelty = NEW_FORM * (line.hint not in parse.forms and not cost) + min(len(misses), 2)
            after = self._past(parse, position, run, parse.odds + evidence + hint - novelty)
            after.forms, after.misses = parse.forms | {line.hint}, parse.misses | misses
            if not total_label(line.cells):
                after.guesses, after.guessed = parse.guesses + 1, parse.guessed + evidence
                after.is_series = is_weak and not cost
            yield after

    def _runs(self, parse: Parse, position: int) -> Iterator[Run]:
        """From after the latest total. A line with a hint, or one straight after a total, may reach further back."""
        line, data = self._lines[position], self._data(parse, position)
        is_far = line.hint > 0 or position == parse.stop
        for depth, earlier in enumerate(islice(parse, _RECALLED if is_far else 1)):
            run = self._run(earlier.stop, position, list(map(sub, data, earlier.data)))
            if depth > _SURELY_TRIED and run.overshoots():
                break
            if run.sums[-1]:
                yield run
        if earlier.before and data[-1] and (is_far or position + 1 == len(self._lines)):
            yield self._run(0, position, data)

    def _run(self, start: int, position: int, sums: list[int]) -> Run:
        return Run(self._lines[position], self._lines[max(start, position - _RECALLED) : position], sums)

    def _data(self, parse: Parse, position: int) -> list[int]:
        return list(map(add, parse.data, map(sub, self._running[position], self._running[parse.stop])))

    def _past(self, parse: Parse, position: int, run: Run | None, odds: float) -> Parse:
        data = self._data(parse, position)
        return replace(parse, data=data, stop=position + 1, before=parse, run=run, odds=odds, is_series=False)


def _best(parses: list[Parse], position: int) -> list[Parse]:
    """Of those that would go on alike, only the best is kept."""
    kept: dict[tuple[int, ...], Parse] = {}
    for parse in sorted(parses, key=lambda parse: -parse.odds_at(position)):
        kept.setdefault((parse.stop, *parse.data), parse)
    return list(kept.values())[:_KEPT]
