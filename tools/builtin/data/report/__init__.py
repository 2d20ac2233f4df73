"""The tool that saves a report."""

from typing import Annotated

from pydantic import Field

from toolrig.prompts import prompt
from toolrig.tools.builtin.shared.parameters import Text
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import CallContext
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.pipeline.figures import UNSUPPORTED

_OTHER_FORMATS = ".pdf", ".doc", ".pptx", ".ppt", ".xlsx", ".csv", ".md", ".txt", ".odt", ".rtf"


def report_tool(shared: Workspace) -> Tool:
    @tool(category="data", read_only=False, requires_confirmation=False, timeout=120)
    def write_report(
        markdown: Annotated[str, Field(max_length=1_000_000)],
        call: CallContext,
        title: str = "",
        charts: list[str] | None = None,
        filename: Text = "report.html",
    ) -> dict[str, str]:
        """Use to save `markdown` with a `title` as a .html or .docx `filename`. Add `charts` or ![caption](path)."""
        from toolrig.tools.builtin.data.report.document import compose

        if filename.lower().endswith(_OTHER_FORMATS):
            hint = "Use .html, which a browser prints as a PDF, or .docx."
            raise ToolArgumentError(f"A report cannot be saved as {filename}.", hint=hint)
        workspace = shared.for_call(call)
        figures = call.unsupported(f"{title}\n{markdown}")
        document = compose(workspace, title, markdown, charts or [], call.cautions(), figures)
        if filename.lower().endswith(".docx"):
            from toolrig.tools.builtin.data.report.word import to_docx

            content = to_docx(document)
        else:
            from toolrig.tools.builtin.data.report.page import to_html

            content = to_html(document)
            filename += "" if filename.lower().endswith((".html", ".htm")) else ".html"
        saved = {"path": workspace.relative(workspace.new_output(filename, content))}
        return saved | (
            {UNSUPPORTED: prompt("report_figures", call.language, figures=", ".join(figures))} if figures else {}
        )

    return write_report
