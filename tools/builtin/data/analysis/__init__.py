"""`analyse_data`: an analysis from a form, so that its figures do not depend on a model's SQL."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from toolrig.prompts import prompt
from toolrig.tools.arguments.schemas import Schema
from toolrig.tools.builtin.data.runner import Runner
from toolrig.tools.builtin.shared.parameters import UNSTATED, Text
from toolrig.tools.definition.context import CallContext, ToolOutput, User
from toolrig.tools.definition.guide import Narrowing, Translate
from toolrig.tools.definition.tool import Tool, guided, tool

if TYPE_CHECKING:
    from toolrig.tools.builtin.data.analysis.profile import Query

MAX_GROUPS = 1_000_000

Statistic = Literal["sum", "average", "count", "count_distinct", "max", "min", "median"]


def analysis_tool(run: Runner, seconds: float) -> Tool:
    def querying(call: CallContext | User | None, formats: dict[str, Any]) -> "Query":
        return lambda sql: run(call, lambda engine, session: engine.query(session, sql, formats, MAX_GROUPS))

    # It is a write only in that it may add a chart to outputs/.
    @tool(
        category="data",
        read_only=False,
        idempotent=True,
        requires_confirmation=False,
        untrusted=True,
        timeout=seconds,
        retries=0,
    )
    async def analyse_data(
        call: CallContext,
        table: str,
        measure: Text = "",
        statistic: Annotated[Statistic, UNSTATED] = "sum",
        group_by: Text = "",
        period: Text = "",
        filters: list[str] | None = None,
        top: Annotated[int, UNSTATED] = 0,
        chart: Annotated[bool, UNSTATED] = False,
        forecast: Annotated[int, Field(ge=0, le=36), UNSTATED] = 0,
        date_column: Text = "",
        formats: Annotated[dict[str, str] | None, WithJsonSchema({"type": "object"})] = None,
    ) -> ToolOutput:
        """Use before SQL: a `statistic` of a `measure` (column or arithmetic) in `table`, with shares and trend.
        `group_by` a column, or day…year. `period`: 2024-Q3,2025-01..2025-06. `filters`: "city = Paris". `top` n or -n.
        Can `chart`, or `forecast` n periods. `date_column`, `formats`: if an error asks.
        """
        from toolrig.tools.builtin.data.analysis.form import Form
        from toolrig.tools.builtin.data.analysis.outcome import analyse

        form = Form(measure, statistic, group_by, period, tuple(filters or ()), top, date_column, forecast, chart)
        return await analyse(run, call, querying(call, formats or {}), table, form)

    async def schemas(
        messages: Sequence[str], tables: Sequence[str], user: User | None, translate: Translate
    ) -> list[Schema]:
        from toolrig.tools.builtin.data.analysis.narrowing import narrowed

        return await narrowed(querying(user, {}), messages, tables, translate)

    return guided(analyse_data, Narrowing(partial(prompt, "small_analysis"), schemas))
