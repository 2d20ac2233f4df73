"""What a question about one table can be asking for: its groups, its statistics and its measures."""

import re
from contextlib import suppress
from datetime import date
from itertools import product

from toolrig.prompts import Language, language_of
from toolrig.tools.builtin.data.analysis.mentions import CUES, Mentions, like
from toolrig.tools.builtin.data.analysis.periods import COUNT, Period, count_of, periods_in
from toolrig.tools.builtin.data.analysis.profile import Profile, Query, span_of
from toolrig.tools.definition.guide import Translate
from toolrig.tools.errors import ToolArgumentError

_MAX_TERMS = 60


class Question:
    """
    Attributes:
        limits: Each an operator and a number.
        count: The n of "top n", or 0.
    """

    def __init__(self, profile: Profile, said: Mentions) -> None:
        self.profile, self.said = profile, said
        self.periods: list[Period] = []
        self.span: tuple[date, date] | None = None
        self.limits: list[tuple[str, str]] = []
        self.count, self.date_column = 0, ""

    @classmethod
    async def read(cls, query: Query, profile: Profile, text: str, translate: Translate) -> "Question":
        """A question in another language than the cues', or than the table's, is read with its translation."""
        said = Mentions(text)
        of_table: Language = "zh" if re.search("[\u4e00-\u9fff]", "".join(profile.columns)) else "en"
        values = (
            one for listed in profile.values.values() if len(listed or ()) <= _MAX_TERMS // 4 for one in listed or ()
        )
        terms = ", ".join(one[:40] for one in [*profile.columns, *values][:_MAX_TERMS])
        is_understood = said.has("understood") or said.has("follow_up") or (text.isascii() and said.has("change"))
        if not is_understood and len(text.split()) > 3:
            said = Mentions(await translate(text, "en", terms), also=text)
        elif language_of(text) != of_table and profile.values:
            # The sign that stands for the table's name would be translated too, as one of the terms.
            said.also = await translate(text.replace("Ω", "the file" if of_table == "zh" else "文件"), of_table, terms)
        self = cls(profile, said)
        await said.find_values(query, profile)
        self.limits = said.limits()
        if profile.dates:
            named = said.named(profile.dates) or said.partly_named(profile.dates)
            self.date_column = named[0] if len(named) == 1 and len(profile.dates) > 1 else ""
            span = date.today(), date.today(), profile.grain
            with suppress(ToolArgumentError):  # the analysis itself will say that the dates are ambiguous
                span = await span_of(query, profile, self.date_column or profile.dates[0]) or span
            self.span, profile.grain = span[:2], span[2]
            self.periods, said.rest = periods_in(said.rest, span[0], span[1], date.today())
        if top := re.search(CUES["top"].replace("N", COUNT), said.rest, re.IGNORECASE):
            self.count = count_of(next(filter(None, top.groups())))
        return self

    def is_about_the_table(self) -> bool:
        said = self.said
        return bool(self.periods or said.values or said.named(self.profile.columns) or said.has("figures"))

    def is_elliptical(self) -> bool:
        """As "And in March?" is."""
        return self.said.has("follow_up") or not self.said.has("figures")

    def follow(self, earlier: "Question") -> None:
        """Take from the question before whatever this one does not replace."""
        own = {column for places in self.said.values for column, _ in places}
        self.said.values += [places for places in earlier.said.values if places[0][0] not in own]
        self.said.rest, self.said.also = (
            f"{earlier.said.rest} {self.said.rest}",
            f"{earlier.said.also} {self.said.also}",
        )
        self.periods, self.limits = self.periods or earlier.periods, self.limits or earlier.limits
        self.count, self.date_column = self.count or earlier.count, self.date_column or earlier.date_column

    @property
    def ranks(self) -> bool:
        return self.said.has("highest") or self.said.has("lowest")

    def groups(self) -> list[str]:
        """Columns and units of time, or "" for one figure."""
        said, profile, columns = self.said, self.profile, self._labels()
        units = [unit for unit, words in CUES["units"].items() if re.search(words, said.rest, re.IGNORECASE)]
        units = [unit for unit in (["weekday"] if "weekday" in units else units) if unit in profile.units]
        if said.has("trend") and self.span:  # "over the year" is not one point for that year
            first, last = (self.periods[0].start, self.periods[-1].end - date.resolution) if self.periods else self.span
            units = [one for one in units if one == "weekday" or Period.around(first, one).end <= last]
        usual = [self.usual_unit()] if profile.dates else []
        valued = [places[0][0] for places in said.values]
        if not said.has("negation") and (compared := [one for one in valued if valued.count(one) > 1]):
            return compared[:1]
        if said.has("trend") or said.has("forecast") or said.has("average_of_totals"):
            return units or usual or columns or [""]
        if said.has("single"):
            return [""]
        named = [*(said.named(columns) or said.partly_named(columns)), *units]
        if said.has("groups") or self.count or ((self.ranks or said.has("overview")) and named):
            return named or [*[""] * (not self.ranks), *columns, *usual] or [""]
        if not self.periods and (said.has("overview") or said.has("change") or said.has("chart")):
            return units or usual or [""]
        if said.has("overview") or said.has("chart"):
            return units or ["", *usual]
        return ["", *columns] if self.ranks and not said.has("row") else [""]

    def measures(self) -> list[tuple[str, list[str]]]:
        """Each statistic that may be meant, with the measures that it can take."""
        said, numbers, groups = self.said, self._numbers(), self.groups()
        if said.has("median"):
            options = [("median", numbers)]
        elif said.has("average") and not said.has("average_of_totals"):
            options = [("average", numbers)]
        elif self.ranks and groups == [""]:
            options = [("max" if said.has("highest") else "min", numbers)]
        elif said.has("count") or said.has("rows") or not numbers:
            options = self._counts(numbers, [one for one in self._labels() if one not in groups])
        else:
            options = [("sum", numbers)]
        return [one for one in options if one[1]]

    def usual_unit(self) -> str:
        """The unit that gives a trend enough points to see, and few enough to read."""
        assert self.span
        days = sum((one.end - one.start).days for one in self.periods) or (self.span[1] - self.span[0]).days
        wanted = "day" if days < 45 else "month" if days < 6 * 366 else "year"
        return wanted if wanted in self.profile.units else self.profile.grain

    def _counts(self, numbers: list[str], labels: list[str]) -> list[tuple[str, list[str]]]:
        """A "how many" may count rows, count names or add up a quantity."""
        said = self.said
        counted = said.named(labels) or said.partly_named(labels)
        if said.has("distinct"):
            return [("count_distinct", counted or labels or numbers)]
        if said.has("rows"):
            return [("count", [""])]
        amounts = said.named(numbers) * (not self.limits) or like("quantity", numbers) * said.has("sold")
        if amounts or said.named(labels):
            return [("sum", amounts)] if amounts else [("count_distinct", counted)]
        return [("count", [""]), ("count_distinct", counted), ("sum", numbers)]

    def _numbers(self) -> list[str]:
        said, labels = self.said, [*self._labels(), *self._pinned(), *like("row_identifier", self.profile.numbers)]
        numbers = [one for one in self.profile.numbers if one not in labels]
        if (named := said.named(numbers)) and not self.limits:
            return named
        quantities, money = like("quantity", numbers), like("money", numbers) or like("total", numbers)
        money = [one for one in money if one not in quantities]
        money = money or [f"{quantity} * {price}" for quantity, price in product(quantities, like("price", numbers))]
        if said.has("money") and not said.has("pieces") and money:
            return money
        if not (said.has("sold") or said.has("count")):
            numbers = [one for one in numbers if one not in quantities] or numbers
        return list(dict.fromkeys([*money, *numbers]))

    def _labels(self) -> list[str]:
        """The columns that tell groups apart. One of numbers does if it holds ids, or is asked for: "which store"."""
        said, profile = self.said, self.profile
        amounts = [one for cue in ("money", "total", "quantity", "price") for one in like(cue, profile.numbers)]
        asked = said.named([one for one in profile.numbers if one not in amounts], after=CUES["before_group"])
        coded = [*like("identifier", profile.numbers), *asked]
        left_out = {*self._pinned(), *like("row_identifier", profile.columns)}
        return [one for one in dict.fromkeys([*profile.values, *coded]) if one not in left_out]

    def _pinned(self) -> set[str]:
        """The columns of which the question names one value."""
        columns = [places[0][0] for places in self.said.values if len({column for column, _ in places}) == 1]
        return set() if self.said.has("negation") else {one for one in columns if columns.count(one) == 1}
