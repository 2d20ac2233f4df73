"""Tools that describe, query, chart and export the tables in a folder."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from toolrig.tools.builtin.data.analysis import analysis_tool
from toolrig.tools.builtin.data.analysis.briefing import briefing
from toolrig.tools.builtin.data.report import report_tool
from toolrig.tools.builtin.data.runner import Runner
from toolrig.tools.builtin.data.session import Session
from toolrig.tools.builtin.shared.parameters import UNSTATED
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import CallContext, ToolOutput
from toolrig.tools.definition.tool import Tool, guided, tool
from toolrig.tools.errors import ConfigError, ToolArgumentError

if TYPE_CHECKING:
    from toolrig.tools.builtin.data.engine import Answer, Engine

Sql = Annotated[str, Field(max_length=100_000)]
Format = Literal["day_first", "month_first", "year_first", "decimal_point", "decimal_comma", "text"]
# Every request pays for a schema, so these leave to the errors what few calls need: the choices, and the limits.
Formats = Annotated[dict[str, Format] | None, WithJsonSchema({"type": "object"})]
Sheets = Annotated[dict[str, Sql] | None, Field(max_length=50), WithJsonSchema({"type": "object"})]
Title = Annotated[str, Field(max_length=200), UNSTATED]
ChartKind = Literal["line", "bar", "stacked", "horizontal", "pie", "histogram", "scatter", "two_axis"]

MAX_ROWS = 10_000
_SECONDS = 60


def data(folder: str | os.PathLike[str] = ".", frames: Mapping[str, Any] | None = None) -> list[Tool]:
    """Tools for the tables in `folder`, and for the DataFrames in `frames`, which SQL names by their keys."""
    if frames is not None and not (isinstance(frames, Mapping) and all(isinstance(name, str) for name in frames)):
        raise ConfigError('frames maps names to DataFrames, as in frames={"orders": orders}.')
    workspace = Workspace(folder)
    run = Runner(workspace, {} if frames is None else frames)

    @tool(category="data", read_only=True, untrusted=True, timeout=_SECONDS, retries=0)
    async def describe_data(call: CallContext, path: str = "", formats: Formats = None) -> dict[str, Any]:
        """Show columns and rows of the table at `path`, or list the files. Use before SQL. `formats` if asked."""

        def work(engine: "Engine", session: Session) -> dict[str, Any]:
            from toolrig.tools.builtin.data.describe import describe, overview

            if path not in ("", "."):
                return describe(engine, session, path, formats or {})
            listing = overview(engine)
            names = [*listing["files"], *listing["dataframes"]]
            return {**listing, **describe(engine, session, names[0], formats or {})} if len(names) == 1 else listing

        return await run(call, work)

    @tool(category="data", read_only=True, untrusted=True, timeout=_SECONDS, retries=0)
    async def query_data(call: CallContext, sql: Sql, formats: Formats = None) -> ToolOutput:
        """Use for figures: a DuckDB SELECT on CSV, Excel, JSON, Word or PDF tables, less their total rows.

        Args:
            sql: FROM 'FILE', 'FILE#SHEET', 'FILE#SHEET!A1:D9' or 'PREFIX*.csv'.
            formats: If an error asks.
        """
        answer = await run(call, lambda engine, session: engine.query(session, sql, formats or {}, MAX_ROWS))
        cut = [f"Only the first {MAX_ROWS:,} rows are given. Aggregate, or use export_table."] * answer.cut
        notes = [*cut, *answer.notes, *(one for one in answer.cautions if one not in call.cautions())]
        value = {"columns": answer.columns, "rows": list(map(list, answer.rows)), **_notes(notes)}
        facts = {"types": answer.types, "cut": answer.cut, "reads": answer.reads, "mendable": answer.mendable}
        return ToolOutput(value, cautions=answer.cautions, artifact=facts)

    @tool(
        category="data",
        read_only=False,
        requires_confirmation=False,
        untrusted=True,
        timeout=_SECONDS,
        keywords="graph visualise 图表 画图",
    )
    async def plot_chart(
        call: CallContext,
        sql: Sql,
        kind: Annotated[ChartKind, UNSTATED] = "line",
        title: Title = "",
        formats: Formats = None,
    ) -> ToolOutput:
        """Use to draw a `kind` of chart with a `title`. `sql` selects x and numbers, or x, series, number.

        `formats` if asked.
        """

        def work(engine: "Engine", session: Session) -> ToolOutput:
            from toolrig.tools.builtin.data import charts

            answer = _whole(engine.query(session, sql, formats or {}, charts.MAX_POINTS))
            image = charts.draw(
                answer.columns,
                answer.rows,
                kind,
                title,
                sql=sql,
                cautions=answer.cautions,
                incomplete=answer.incomplete,
            )
            session.check()
            path = engine.workspace.new_output(f"{title.replace('/', '-').replace(' ', '-') or 'chart'}.png", image)
            value = {"path": engine.workspace.relative(path), "row_count": len(answer.rows), **_notes(answer.notes)}
            return ToolOutput(value, images=[path], cautions=answer.cautions)

        return await run(call, work)

    @tool(category="data", read_only=False, requires_confirmation=False, untrusted=True, timeout=_SECONDS * 5)
    async def export_table(
        call: CallContext,
        sql: Sql = "",
        filename: str = "",
        sheets: Sheets = None,
        formats: Formats = None,
    ) -> ToolOutput:
        """Use to save `sql`, or `sheets` ({name: sql}), as a .csv or .xlsx `filename`. `formats` if asked."""
        queries = ({"Sheet1": sql} if sql and sql not in (sheets or {}).values() else {}) | (sheets or {})
        name = filename or ("table.xlsx" if sheets else "table.csv")
        if not queries:
            raise ToolArgumentError("Give sql, or sheets.")
        if not name.lower().endswith((".csv", ".xlsx") if len(queries) == 1 else ".xlsx"):
            raise ToolArgumentError(f"{name} does not end in {'.csv or ' * (len(queries) == 1)}.xlsx.")

        def work(engine: "Engine", session: Session) -> ToolOutput:
            from toolrig.tools.builtin.data import exports

            chosen = formats or {}
            answers = [
                _whole(engine.query(session, each, chosen, exports.MAX_ROWS, len(queries) == 1))
                for each in queries.values()
            ]
            tables = [(answer.columns, answer.rows) for answer in answers]
            as_csv = name.lower().endswith(".csv")
            content = exports.to_csv(*tables[0]) if as_csv else exports.to_xlsx(dict(zip(queries, tables, strict=True)))
            session.check()
            path = engine.workspace.new_output(name, content)
            notes = list(dict.fromkeys(note for answer in answers for note in answer.notes))
            value = {"path": engine.workspace.relative(path), "row_count": sum(len(rows) for _, rows in tables)}
            return ToolOutput(value | _notes(notes), cautions=[each for answer in answers for each in answer.cautions])

        return await run(call, work)

    describe = guided(describe_data, briefing(workspace, {} if frames is None else frames))
    return [describe, analysis_tool(run, _SECONDS), query_data, plot_chart, export_table, report_tool(workspace)]


def _whole(answer: "Answer") -> "Answer":
    if answer.cut:
        raise ToolArgumentError(f"The query gives more than {len(answer.rows):,} rows.", hint="Aggregate or filter.")
    return answer


def _notes(notes: list[str]) -> dict[str, list[str]]:
    return {"notes": notes} if notes else {}
