"""An attached file as text, read with the readers of the built-in toolkits."""

import csv
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

from toolrig.tools.builtin.files.textfile import TextFile
from toolrig.tools.builtin.shared import office, pdf
from toolrig.tools.errors import ToolArgumentError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def text_of(name: str, data: bytes) -> str:
    """Raises a `ToolrigError` that says why, if it has none."""
    if data.startswith(b"%PDF"):
        pages = pdf.page_texts(data)
        if not any(pages):
            raise ToolArgumentError("It has no text: it is probably a scan, and needs OCR.")
        return _numbered("Page", pages)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(data)
        suffix = path.suffix.lower()
        if suffix in office.WORD:
            return office.word_text(path)
        if suffix in office.POWERPOINT:
            return _numbered("Slide", office.slide_texts(path))
        if suffix in _WORKBOOKS and data.startswith((b"PK", b"\xd0\xcf")):  # many an .xls export is plain text
            return _sheets(path)
        return TextFile.load(path, name).plain


def _numbered(unit: str, texts: Sequence[str]) -> str:
    return "\n\n".join(f"[{unit} {n} of {len(texts)}]\n{text or '(No text.)'}" for n, text in enumerate(texts, 1))


def _sheets(path: Path) -> str:
    from toolrig.tools.builtin.data.workbooks import Workbook

    text = io.StringIO()
    try:
        book = Workbook(path)
        for name in book.names:
            sheet = book.sheet(name)
            for row, column in sheet.unknown:  # formulas that were saved without their values
                if row < len(sheet.rows) and column < len(sheet.rows[row]):
                    sheet.rows[row][column] = "?"
            text.write(f"[Sheet {name}]\n")
            csv.writer(text, lineterminator="\n").writerows(filter(None, sheet.rows))
    except ToolArgumentError:
        raise
    except Exception as error:  # the library raises whatever its parser meets
        raise ToolArgumentError("It is damaged, has a password, or is not a workbook.") from error
    return text.getvalue()
