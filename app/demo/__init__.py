"""The demo: a sample sales file, a question about it, and a script for when there is no model."""

import shutil
import tomllib
from collections.abc import Sequence
from decimal import Decimal
from importlib import import_module
from pathlib import Path

from langchain_core.messages import BaseMessage

from toolrig.prompts import Language
from toolrig.testing import ScriptedModel, call
from toolrig.tools.calls import results_in
from toolrig.tools.errors import MissingExtraError
from toolrig.tools.store.engines.base import private_folder

_HERE = Path(__file__).parent


class Demo:
    """Copies the sample to `toolrig-demo/` in a folder. A copy that is there already, edited or not, is kept."""

    def __init__(self, parent: Path, language: Language = "en") -> None:
        self._texts = tomllib.loads((_HERE / "texts.toml").read_text(encoding="utf-8"))[language]
        self.folder, self.file = private_folder(parent / "toolrig-demo"), self._texts["file"]
        if not (self.folder / self.file).exists():
            shutil.copyfile(_HERE / self.file, self.folder / self.file)
        self.chart_problem = _chart_problem()
        self.question = self.say("question") + ("" if self.chart_problem else self.say("with_chart"))

    def say(self, key: str, **fields: object) -> str:
        return str(self._texts[key]).format(file=self.file, **fields)

    def scripted_model(self) -> ScriptedModel:
        """Its calls are fixed. Every figure in its answer is taken from their results."""
        chart = [call("plot_chart", sql=self.say("by_month"), kind="line", title=self.say("title"))]
        queries = [call("query_data", sql=self.say(key)) for key in ("by_month", "by_region")]
        charts = [] if self.chart_problem else [chart]
        return ScriptedModel([call("describe_data", path=self.file), queries, *charts, self._answer], by_history=True)

    def _answer(self, messages: Sequence[BaseMessage]) -> str:
        results = list(results_in(messages))
        if failed := [one for one in results[:3] if one.error]:
            return self.say("failed", problem=failed[0].view)
        months, regions = (_figures(one.view) for one in results[1:3])
        (first, start), (last, end) = min(months.items()), max(months.items())
        total, best, leader = sum(months.values()), max(months, key=months.__getitem__), next(iter(regions))
        bars = [
            f"  {month}  {sales:>12,.2f}  {'▇' * round(30 * sales / months[best])}" for month, sales in months.items()
        ]
        answer = self.say(
            "answer",
            **{"first": first, "start": start, "last": last, "end": end, "change": end / start - 1, "total": total},
            **{"best": best, "peak": months[best], "leader": leader, "share": regions[leader] / total},
            bars="\n".join(bars),
        )
        charts = [self.folder / one.data["path"] for one in results[3:] if one.ok]
        return answer + "".join(self.say("chart", path=path) for path in charts)


def _figures(table: str) -> dict[str, Decimal]:
    """From a table of names and numbers, as a model is sent it."""
    rows = (line.rpartition("|") for line in table.partition("\n\n")[0].splitlines()[1:])
    return {name: Decimal(number) for name, _, number in rows}


def _chart_problem() -> str:
    try:
        import_module("toolrig.tools.builtin.data.charts")
    except MissingExtraError as error:
        return str(error)
    return ""
