"""Files for people to open: CSV and xlsx. Text from the data stays text in each."""

import csv
import io
import math
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from rich.cells import cell_len

from toolrig.tools.builtin.data.header import unique
from toolrig.tools.builtin.data.sheets import KEY_NAME
from toolrig.tools.environment import extra
from toolrig.tools.errors import ToolArgumentError

MAX_ROWS = 1_048_575  # a worksheet's height, less the header
_MAX_CELL = 32_767
_FRACTION_NAME = re.compile(r"(?i)(?<![a-z])(?:share|growth|margin)(?![a-z])|占比|[长利化]率")


def to_csv(columns: list[str], rows: list[tuple[Any, ...]]) -> bytes:
    def inert(value: Any) -> Any:
        if isinstance(value, Decimal):
            return f"{value:f}"
        formula = isinstance(value, str) and (
            value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))
        )
        return "'" + value if formula else value

    text = io.StringIO()
    # Quotes around all text keep a cell whole where Excel splits on semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(inert, row) for row in [columns, *rows])
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8


def to_xlsx(sheets: dict[str, tuple[list[str], list[tuple[Any, ...]]]]) -> bytes:
    """A workbook of these sheets, each given as its columns and its rows."""
    with extra("reports"):
        import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"constant_memory": True}) as book:
        heading = book.add_format({"bold": True, "bottom": 1, "bg_color": "#EEEEEE"})
        for name, (columns, rows) in zip(_sheet_names(sheets), sheets.values(), strict=True):
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(rows), len(columns) - 1)
            for x, column in enumerate(columns):
                values = [row[x] for row in rows if row[x] is not None]
                code = _number_format(column, values)
                widths = (_width(value, code) for value in [column, *values[:: len(values) // 2000 + 1]])
                sheet.set_column(x, x, min(max(widths) + 3, 60), book.add_format({"num_format": code}))
                sheet.write_string(0, x, column, heading)
            for y, row in enumerate(rows, 1):
                for x, value in enumerate(row):
                    _write(sheet, y, x, value)
    return data.getvalue()


def _sheet_names(names: Iterable[str]) -> list[str]:
    """Excel allows 31 characters, and not all signs."""
    plain = [re.sub(r"[\[\]:*?/\\\x00-\x1f]", " ", name)[:31].strip("' ") or "Sheet" for name in names]
    return plain if unique(plain) == plain else unique([name[:27] for name in plain])


def _number_format(column: str, values: list[Any]) -> str:
    first = values[0] if values else None
    if isinstance(first, date):
        timed = isinstance(first, datetime) and any(value.time() != time() for value in values)
        return "yyyy-mm-dd hh:mm:ss" if timed else "yyyy-mm-dd"
    if isinstance(first, bool) or not isinstance(first, int | Decimal | float):
        return "General"
    if isinstance(first, int):
        return "0" if KEY_NAME.search(column) or all(1900 <= value <= 2100 for value in values) else "#,##0"
    sizes = [abs(value) for value in values if math.isfinite(value) and value]
    if _FRACTION_NAME.search(column) and max(sizes, default=0) <= 1:
        return "0.0%"
    exponent = first.as_tuple().exponent if isinstance(first, Decimal) else -4 if min(sizes, default=1) < 0.1 else -2
    return ("#,##0." + "0" * -int(exponent)).rstrip(".")


def _width(value: Any, code: str) -> int:
    if isinstance(value, date):
        return len(code)
    number = isinstance(value, int | Decimal | float) and code != "General"
    return len(f"{value:,.{len(code.partition('.')[2])}f}") if number else cell_len(str(value)[:100])


def _write(sheet: Any, y: int, x: int, value: Any) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(y, x, value)
    # Excel keeps 15 digits of a number, and no date before 1900.
    elif isinstance(value, int | Decimal | float) and math.fabs(value) < 1e15:
        sheet.write_number(y, x, value)
    elif isinstance(value, date) and value.year >= 1900:
        sheet.write_datetime(y, x, value)
    elif value is not None and sheet.write_string(y, x, str(value)):
        raise ToolArgumentError(f"Row {y} has a cell of over {_MAX_CELL:,} characters.", hint="Export CSV.")
