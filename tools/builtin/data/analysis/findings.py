"""What an analyst would say of a measure: what was counted, the figure, and what they would work out next."""

import statistics
from decimal import Decimal
from itertools import pairwise
from typing import Any

from toolrig.tools.builtin.data.analysis.measuring import Measuring
from toolrig.tools.builtin.data.analysis.periods import Period
from toolrig.tools.builtin.data.analysis.wording import Wording, percent
from toolrig.tools.errors import ToolArgumentError

MAX_LISTED = 60
_DRIVER_COLUMNS = 2
_FLAT = 0.05  # a fitted line that moves less than this share of the mean, end to end


class Findings:
    """`lines` is the result, `series` what a chart of it would show, and `sql` the query for that."""

    def __init__(self, measuring: Measuring, say: Wording) -> None:
        self.of, self.say = measuring, say
        self.lines: list[str] = []
        self.series: dict[Any, Decimal] = {}
        self.ahead: dict[Period, float] = {}
        self.total, self.sql = Decimal(), ""
        statistic = measuring.form.statistic
        self.subject = say(
            "count_of" if statistic == "count" and measuring.measure else statistic, measure=measuring.measure
        )

    async def work_out(self) -> None:
        of, say = self.of, self.say
        total, rows = await of.total(of.periods)
        if total is None:
            dates = f" The dates run from {of.span[0]} to {of.span[1]}." if of.span else ""
            raise ToolArgumentError(f"There is no such row or value. {self._counted(of.periods)}: none.{dates}")
        self.total = total
        if of.group:
            self._add("by", what=self._counted(of.periods), group=say.group(of.group))
            self.series, self.sql = await of.by(of.group, of.periods), of.latest_sql
            await (
                self._over_time(rows) if of.group in of.profile.units and of.group != "weekday" else self._groups(total)
            )
            self._add("together", value=total)
        elif len(of.periods) > 1:
            await self._side_by_side()
            self._add("together", value=total)
        else:
            self._add(
                "value" if of.form.statistic == "count" else "rows",
                what=self._counted(of.periods),
                value=total,
                rows=rows,
            )
            await self._in_context(total)
        if of.form.statistic in ("max", "min") and (row := await of.extreme_row()):
            self._add("row", cells=", ".join(f"{name} {say.show(cell)[:60]}" for name, cell in row.items() if cell))

    def table(self) -> dict[str, Any]:
        """The series, or else the one figure, in the shape of a query's result."""
        if not self.series:
            return {"columns": [self.subject], "rows": [(float(self.total),)]}
        group = self.say.group(self.of.group or self.of.periods[0].unit)
        return {"columns": [group, self.subject], "rows": [(str(key), float(one)) for key, one in self.series.items()]}

    def _add(self, key: str, **fields: Any) -> None:
        self.lines.append(self.say(key, **fields))

    def _counted(self, periods: list[Period]) -> str:
        of, say = self.of, self.say
        tests = [
            f"{one.column} {one.operator} {say('and' if one.operator == '!=' else 'or').join(one.values)}"
            for one in of.filters
        ]
        where = say("where", filters=say("and").join(tests)) if tests else ""
        when = say("comma").join(map(say.show, periods))
        if of.span and not periods:
            first, last = (Period.around(day, of.profile.grain) for day in of.span)
            when = say("all_dates", first=first, last=last)
        when += f" ({of.dated_by})" * (len(of.profile.dates) > 1 and bool(when))
        key = "counted" if when else "counted_undated"
        return say(key, subject=self.subject, table=of.profile.name, where=where, when=when).replace("、的", "的")

    async def _in_context(self, total: Decimal) -> None:
        of = self.of
        if of.filters and of.adds_up and (whole := (await of.total(of.periods, filtered=False))[0]):
            columns = self.say("and").join(dict.fromkeys(one.column for one in of.filters))
            self._add("share_of", share=percent(total, whole), whole=whole, columns=columns)
        for period in of.periods:
            if period.count > 1:
                await self._compare(*period.ends)
                continue
            earlier = {period.in_year(period.start.year - 1): "last_year"}
            for other, key in ({period.moved(-1): "before"} | earlier).items():
                if (value := (await of.total([other]))[0]) is not None:
                    self._add(key, period=other, value=value, change=self.say.change(value, total))

    async def _side_by_side(self) -> None:
        for period in self.of.periods:
            value, _ = await self.of.total([period])
            self._add("value", what=self._counted([period]), value=value)
            self.series |= {} if value is None else {period: value}
        if len(self.series) > 1:
            await self._compare(min(self.series), max(self.series))

    async def _compare(self, first: Period, last: Period) -> None:
        (start, _), (end, _) = await self.of.total([first]), await self.of.total([last])
        if start is not None and end is not None:
            self._add("change", first=first, last=last, start=start, end=end, change=self.say.change(start, end))

    async def _groups(self, total: Decimal) -> None:
        of, say = self.of, self.say
        names = {key: self._name(key) for key in self.series}
        has_shares = of.adds_up and total > 0 and min(self.series.values()) >= 0

        def value(key: Any) -> Any:
            figure = self.series[key]
            return say("share", value=figure, share=percent(figure, total)) if has_shares else figure

        ranked = list(self.series)
        listed = self._listed(ranked)
        for key, which in ((ranked[0], "highest"), (ranked[-1], "lowest"))[: len(ranked)]:
            self._add(which, group=say.group(of.group), name=names[key], value=value(key))
        if len(ranked) == 2:
            by = say.change(self.series[ranked[1]], self.series[ranked[0]]).partition(" ")[2] or 0
            self._add("gap", first=names[ranked[0]], second=names[ranked[1]], by=by)
        elif len(listed) > 1:
            self.lines += [
                f"{ranked.index(key) + 1}. {say('value', what=names[key], value=value(key))}" for key in listed
            ]
        if len(listed) < len(ranked):
            self._add("groups", count=len(ranked), group=say.group(of.group))
        if len(of.periods) > 1 or (of.periods and of.periods[0].count > 1):
            await self._movers(
                of.group, *(of.periods[0].ends if len(of.periods) == 1 else (of.periods[0], of.periods[-1]))
            )
        self.series = {names[key]: self.series[key] for key in (listed if len(listed) > 1 else ranked[:20])}

    async def _over_time(self, rows: int) -> None:
        """A period that the data covers only in part is left out of the lowest, the changes and the trend."""
        of, say, series = self.of, self.say, self.series
        if not series:
            return
        whole = {period: value for period, value in series.items() if of.is_whole(period) or not of.adds_up}
        whole = whole if len(whole) > 1 else series
        group, ranked = say.group(of.group), sorted(series, key=series.__getitem__, reverse=True)
        lowest = min(whole, key=whole.__getitem__)
        if len(whole) > 2:
            self._add(_direction(whole))
        self._add("highest", group=group, name=ranked[0], value=series[ranked[0]])
        if len(series) > 1:
            self._add("lowest", group=group, name=lowest, value=series[lowest])
            await self._changes(whole, rows)
        self.lines += [say("partial", period=one, value=series[one]) for one in series if not of.is_whole(one)]
        listed = self._listed(ranked) if 0 < abs(of.form.top) < len(series) else list(series)[-MAX_LISTED:]
        if len(listed) > 1:
            self.lines += [self._step(period, changes=not of.form.top) for period in listed]
            if len(listed) < len(series):
                self._add("groups", count=len(series), group=group)

    async def _changes(self, series: dict[Period, Decimal], rows: int) -> None:
        of, say = self.of, self.say
        group, first, last = say.group(of.group), min(series), max(series)
        change = say.change(series[first], series[last])
        self._add("change", first=first, last=last, start=series[first], end=series[last], change=change)
        steps = {later: series[later] - series[one] for one, later in pairwise(series) if one.moved(1) == later}
        for key, period in _extremes(steps, "step_rise", "step_fall") if len(series) > 2 else ():
            before = period.moved(-1)
            self._add(key, group=group, name=period, before=before, change=say.change(series[before], series[period]))
        if of.adds_up:
            self._add("mean", group=group, value=sum(series.values()) / len(series))
            fixed, values = {one.column for one in of.filters}, of.profile.values
            columns = [name for name in values if name not in fixed and 1 < len(values[name] or ()) < min(rows, 20)]
            for column in columns[: 1 if abs(of.form.top) == 1 else _DRIVER_COLUMNS]:
                await self._movers(column, first, last)

    def _step(self, period: Period, changes: bool) -> str:
        say, value = self.say, self.series[period]
        earlier = {period.in_year(period.start.year - 1): "on_last_year"} | {period.moved(-1): "on_before"}
        notes = [
            say(key, change=say.change(self.series[other], value, amount=False), group=say.group(self.of.group))
            for other, key in reversed(earlier.items())
            if changes and other in self.series
        ]
        return say("comma").join([say("value", what=period, value=value), *notes])

    async def _movers(self, column: str, first: Period, last: Period) -> None:
        """The groups that drove a change."""
        old, new = await self.of.by(column, [first]), await self.of.by(column, [last])
        keys = old.keys() | new.keys() if self.of.adds_up else old.keys() & new.keys()
        pairs = {key: (old.get(key, Decimal()), new.get(key, Decimal())) for key in sorted(keys, key=str)}
        for kind, key in _extremes({key: end - start for key, (start, end) in pairs.items()}, "rise", "fall"):
            group, change = self.say.group(column), self.say.change(*pairs[key])
            self._add(kind, group=group, name=self._name(key), first=first, last=last, change=change)

    def _listed(self, ranked: list[Any]) -> list[Any]:
        top = self.of.form.top
        return (ranked[::-1] if top < 0 else ranked)[: abs(top) or MAX_LISTED]

    def _name(self, key: Any) -> str:
        if self.of.group == "weekday" and isinstance(key, int):
            return str(self.say.texts["weekdays"][key - 1])
        return self.say("empty") if key is None else self.say.show(key)[:80]


def _extremes(changes: dict[Any, Decimal], up: str, down: str) -> list[tuple[str, Any]]:
    ranked = sorted(changes, key=changes.__getitem__)
    return [(up, key) for key in ranked[-1:] if changes[key] > 0] + [
        (down, key) for key in ranked[:1] if changes[key] < 0
    ]


def _direction(series: dict[Period, Decimal]) -> str:
    days, values = [one.start.toordinal() for one in series], [float(value) for value in series.values()]
    moved = statistics.linear_regression(days, values).slope * (days[-1] - days[0])
    if abs(moved) <= _FLAT * abs(statistics.fmean(values)):
        return "flat"
    return "rising" if moved > 0 else "falling"
