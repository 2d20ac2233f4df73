"""Word and PowerPoint files as Markdown, and the tables in Word files."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from toolrig.tools.builtin.shared.pdf import markdown_table
from toolrig.tools.environment import extra
from toolrig.tools.errors import MissingExtraError, ToolArgumentError
from toolrig.tools.util.collector import uncollected

WORD = (".docx", ".docm", ".dotx")
POWERPOINT = (".pptx", ".pptm")
MAX_XML_BYTES = 25_000_000
MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 1_000_000

T = TypeVar("T")
Merge = tuple[tuple[int, int], tuple[int, int]]

_OLD_FORMAT = b"\xd0\xcf\x11\xe0"  # which is also what holds a file that has a password


def _remembered(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """A document is read in parts, searched and queried, so the last few stay parsed until they change."""

    @lru_cache(maxsize=4)
    def of_version(path: Path, *_version: int) -> T:
        return read(path)

    @wraps(read)
    def remembering(path: Path) -> T:
        stat = path.stat()
        return of_version(path, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    return remembering


def word_text(path: Path) -> str:
    """The text with tracked changes accepted, and with its tables, text boxes and notes."""
    import lxml.html
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        preprocessing=PreprocessingOptions(enabled=False), compact_tables=True, sub_symbol="~", sup_symbol="^"
    )
    page = _word_page(path)
    for table in page.xpath("//table[not(ancestor::table)]"):
        rows, _ = _grid(table)
        table.clear()
        for row in rows:
            line = lxml.html.etree.SubElement(table, "tr")
            for cell in row:
                lxml.html.etree.SubElement(line, "td").text = cell
    text = convert(lxml.html.tostring(page, encoding="unicode"), options).content or ""
    return text.strip() or "(The document has no text. It may hold only pictures, which need OCR.)"


def word_tables(path: Path) -> list[tuple[list[list[str]], list[Merge]]]:
    """Each table's rows, and the first and last place of each merged cell, whose text is in all of them."""
    return [_grid(table) for table in _word_page(path).xpath("//table[not(ancestor::table)]")]


@_remembered
def slide_texts(path: Path) -> tuple[str, ...]:
    """Each slide's text from top to bottom, with its tables, its charts' figures and the speaker's notes."""
    with _opening(path, "PowerPoint"):
        with extra("office"):
            import pptx
        texts = []
        for slide in pptx.Presentation(str(path)).slides:
            parts = ["(Hidden slide)"] if slide.element.get("show") in ("0", "false") else []
            parts += _shape_texts(slide.shapes)
            if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
                parts.append(f"Notes: {notes.text}")
            texts.append("\n\n".join(part for part in parts if part.strip()).replace("\v", "\n"))
        return tuple(texts)


@contextmanager
def _opening(path: Path, program: str) -> Iterator[None]:
    with path.open("rb") as file:
        if file.read(4) == _OLD_FORMAT:
            raise ToolArgumentError(f"{path.name} has a password, or is in {program}'s old format. Save a plain copy.")
    try:
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
        text = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
        if text > MAX_XML_BYTES or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise ToolArgumentError(
                f"{path.name} unpacks to more than {MAX_XML_BYTES // 10**6} MB of text and layout, "
                f"or {MAX_UNPACKED_BYTES // 10**6} MB in all."
            )
        yield
    except (ToolArgumentError, MissingExtraError):
        raise
    except Exception as error:  # the libraries raise whatever their parsers meet
        raise ToolArgumentError(f"{path.name} cannot be read: it is damaged, or is not a {program} file.") from error


def _word_page(path: Path) -> Any:
    import lxml.html

    return lxml.html.fragment_fromstring(_word_html(path), create_parent="div")


@_remembered
def _word_html(path: Path) -> str:
    with _opening(path, "Word"), path.open("rb") as file:
        with extra("office"):
            import mammoth
        unread = mammoth.images.img_element(lambda _: {"src": "picture"})
        # Mammoth builds millions of objects, and the collector's walks over them take most of its time.
        with uncollected():
            return str(mammoth.convert_to_html(file, convert_image=unread, include_embedded_style_map=False).value)


def _grid(table: Any) -> tuple[list[list[str]], list[Merge]]:
    rows = table.xpath("tr | */tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    room, merges = MAX_CELLS, []
    for top, row in enumerate(rows):
        left = 0
        for cell in row:
            while left in grid[top]:
                left += 1
            for mark in cell.iter("sup"):  # a footnote's mark must not join the number before it
                mark.text = (mark.text or "").translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
            for block in cell.iter("p", "br", "li"):
                block.tail = f" {block.tail or ''}"
            width, covered = int(cell.get("colspan", 1)), grid[top : top + int(cell.get("rowspan", 1))]
            if (room := room - width * len(covered)) < 0:
                raise ToolArgumentError(f"A table has more than {MAX_CELLS:,} cells.")
            if width * len(covered) > 1:
                merges.append(((top, left), (top + len(covered) - 1, left + width - 1)))
            for line in covered:
                line.update(dict.fromkeys(range(left, left + width), " ".join(cell.text_content().split())))
    width = max((max(line, default=-1) for line in grid), default=-1) + 1
    return [[line.get(column, "") for column in range(width)] for line in grid], merges


def _shape_texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield "\n".join("  " * line.level + line.text for line in shape.text_frame.paragraphs)
        elif getattr(shape, "has_table", False):
            yield markdown_table([[cell.text for cell in row.cells] for row in shape.table.rows])
        elif getattr(shape, "has_chart", False):
            yield from _chart_texts(shape.chart)
        elif hasattr(shape, "has_table"):
            yield "(A diagram or embedded object, which is not read.)"


def _chart_texts(chart: Any) -> Iterator[str]:
    has_title = chart.has_title and chart.chart_title.has_text_frame
    yield f"Chart: {chart.chart_title.text_frame.text if has_title else ''}".strip()
    try:
        for plot in chart.plots:
            labels = [" ".join(label) for label in plot.categories.flattened_labels]
            rows = [
                [one.name, *("" if value is None else f"{value:.15g}" for value in one.values)] for one in plot.series
            ]
            yield markdown_table([["", *labels], *rows])
    except (NotImplementedError, ValueError):  # python-pptx knows only the flat kinds
        yield "(Its figures are not read.)"
