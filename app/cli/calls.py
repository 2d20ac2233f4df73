"""A call as lines: what was asked and, for a query, the start of what came back."""

from itertools import islice
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from toolrig.cli.terminal import print_trimmed, text
from toolrig.display.content import table_of
from toolrig.formatting import brief, duration, without_schemas
from toolrig.texts import Words

if TYPE_CHECKING:
    from toolrig.tools.calls import Result

_ROWS, _LINES = 5, 8


def call_line(console: Console, mark: Text, call: "Result", seconds: float | None, without: str = "") -> Text:
    """The arguments are cut to fit a terminal's line, so that the duration always shows."""
    head = mark + text(f" {brief(call.tool, 64)}", "bold")
    tail = text("" if seconds is None else f"  {duration(seconds)}", "cyan")
    pairs = islice(call.args.items(), 20) if isinstance(call.args, dict) else ()
    arguments = text(brief("  ".join(f"{name}={brief(one)}" for name, one in pairs if name != without), 300), "dim")
    if console.is_terminal:
        arguments.truncate(max(console.width - head.cell_len - tail.cell_len - 4, 1), overflow="ellipsis")
    return Text.assemble(head, " " if arguments else "", arguments, tail)


def print_call(console: Console, call: "Result", words: Words, indent: str = "") -> bool:
    """Returns whether any of the result was shown."""

    def under(content: object, style: str = "") -> None:
        print_trimmed(console, Padding(text(content, style), (0, 0, 0, len(indent) + 2), expand=False))

    sql = call.args.get("sql") if isinstance(call.args, dict) else None
    mark = Text.assemble(indent, ("✓", "green") if call.ok else ("…", "cyan") if call.running else ("✗", "red"))
    console.print(call_line(console, mark, call, call.duration if call.started else None, "sql"), soft_wrap=True)
    if sql:
        under(str(sql).strip(), "blue")
    for image in call.images if not call.steps else ():
        console.print(text(f"{indent}  {image}"), soft_wrap=True)
    if call.error:
        under(brief(without_schemas(call.error.message), 300), "red")
    elif sql and (table := table_of(call)):
        from toolrig.tools.util.markdown import are_numbers

        count = max(console.width // 14, 2)
        headings, *rows = table.cells(_ROWS, count, 40)
        columns = (
            Column(text(name), justify="right" if are_numbers(row[at] for row in rows) else "left", overflow="fold")
            for at, name in enumerate(headings)
        )
        grid = Table(*columns, box=None, pad_edge=False, header_style="bold")
        for row in rows:
            grid.add_row(*map(text, row))
        print_trimmed(console, Padding(grid, (0, 0, 0, len(indent) + 2), expand=False))
        under(table.size(_ROWS, count, words), "dim")
    elif call.tool == "analyse_data":  # a query by another means, whose first lines say what was counted
        lines = call.view.splitlines()
        under("\n".join(lines[:_LINES] + ["…"] * (len(lines) > _LINES)), "dim")
    else:
        return False
    return True
