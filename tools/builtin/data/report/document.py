"""What a report holds, whichever format it is saved in."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it.token import Token
from rich.cells import cell_len

from toolrig.prompts import Language, language_of
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.errors import MissingExtraError, ToolArgumentError, ToolError
from toolrig.tools.pipeline.shape import image_type
from toolrig.tools.util.markdown import RIGHT, parse, plain, tables

MAX_IMAGE, MAX_IMAGES = 20_000_000, 100
PAGE_WIDTH = 112  # characters of the smallest type that a table is set in, across A4
SHORT_TABLE = 15  # rows: a table of no more is kept on one page
WRAP_AT = 16  # characters: a longer text may wrap in its cell

_WORDS = {
    "report": {"en": "Report", "zh": "报告"},
    "query": {"en": "The query behind this chart", "zh": "这张图的查询"},
    "queries": {"en": "The queries behind the charts", "zh": "各图表的查询"},
    "chart": {"en": "Chart", "zh": "图"},
    "cautions": {"en": "Cautions about the data", "zh": "数据注意事项"},
    "unsupported": {
        "en": "No result backs the highlighted figures, so check them: ",
        "zh": "以下高亮的数字在查询结果中找不到依据，请核对：",
    },
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # no XML can hold them


@dataclass
class Picture:
    """An image. One that Toolrig drew knows more.

    Attributes:
        narrow: Draws the chart again for a phone, if it can be.
    """

    data: bytes
    title: str = ""
    query: str = ""
    cautions: Sequence[str] = ()
    narrow: Callable[[], bytes | None] = lambda: None


@dataclass
class Document:
    """`body` is Markdown's tokens. An "image", and a "figure" for one that stands alone, hold a `Picture` in `meta`."""

    title: str
    language: Language
    body: list[Token]
    cautions: list[str]

    def say(self, key: str) -> str:
        return _WORDS[key][self.language]


def compose(
    workspace: Workspace,
    title: str,
    markdown: str,
    charts: Sequence[str],
    cautions: Sequence[str],
    unsupported: Collection[str] = (),
) -> Document:
    title, markdown = (_UNPRINTABLE.sub("", text) for text in (title.strip(), markdown))
    tokens, pictures = parse(markdown, unsupported), dict[Path, Picture]()

    def find(path: str) -> Path:
        """A bare name may be of a file beside the report."""
        try:
            return workspace.existing(path)
        except ToolError:
            if Path(path).name != path or not (beside := workspace.outputs / path).is_file():
                raise
            return workspace.existing(str(beside))

    def picture(path: str) -> Picture:
        if (file := find(path)) not in pictures:
            if len(pictures) == MAX_IMAGES:
                raise ToolArgumentError(f"A report holds at most {MAX_IMAGES} images.")
            pictures[file] = _read(file, path)
        return pictures[file]

    for image in (child for token in tokens for child in token.children or () if child.type == "image"):
        source, caption = str(image.attrs["src"]), plain(image) or str(image.attrs.get("title", ""))
        image.content, image.children = caption, None
        if urlsplit(source).scheme or source.startswith("//"):  # a report loads nothing
            image.type = "text"
        else:
            image.meta = {"picture": picture(unquote(source))}
    title, body = _titled(title, list(_with_figures(tokens)))
    for chart in charts:
        if find(chart) not in pictures:
            body.append(Token("figure", "figure", 0, meta={"picture": picture(chart)}))
    prose = " ".join(plain(token) for token in tokens if token.type == "inline")
    document = Document(title, language_of(f"{title} {prose}"), body, [])
    notes = [document.say("unsupported") + "; ".join(unsupported)] * bool(unsupported)
    notes += [*cautions, *(caution for one in pictures.values() for caution in one.cautions)]
    document.cautions = [_UNPRINTABLE.sub("", note) for note in dict.fromkeys(notes)]
    return document


class Cell:
    """A long text may wrap, and so needs less `width`. A number never does."""

    def __init__(self, opening: Token, content: Token) -> None:
        self.tag, self.style, self.content = opening.tag, str(opening.attrs.get("style", "")), content
        width = cell_len(plain(content))
        self.wraps = width > WRAP_AT and (self.tag == "th" or self.style != RIGHT)
        self.width = WRAP_AT if self.wraps else width


@dataclass
class Grid:
    """A table. `widths` are in characters: what each column needs, its margins included."""

    rows: list[list[Cell]]
    widths: list[int]

    @classmethod
    def of(cls, table: Sequence[Token]) -> "Grid":
        rows = [[Cell(table[at], table[at + 1]) for at in row] for row in next(tables(table))]
        return cls(rows, [max(cell.width for cell in column) + 2 for column in zip(*rows, strict=True)])

    def parts(self) -> "list[Grid]":
        """Itself or, if no page is wide enough, even slices of its columns, each led by the first."""
        others = range(1, len(self.widths))
        for count in others:
            size = -(-len(others) // count)
            slices = [[0, *others[start : start + size]] for start in range(0, len(others), size)]
            if size == 1 or all(sum(self.widths[at] for at in one) <= PAGE_WIDTH for one in slices):
                return [self._only(one) for one in slices]
        return [self]

    def _only(self, columns: list[int]) -> "Grid":
        return Grid([[row[at] for at in columns] for row in self.rows], [self.widths[at] for at in columns])


def _read(file: Path, name: str) -> Picture:
    data = file.read_bytes() if file.is_file() and file.stat().st_size <= MAX_IMAGE else b""
    if image_type(data) not in ("png", "jpeg", "gif"):
        raise ToolArgumentError(f"{name} is not a PNG, JPEG or GIF image of at most {MAX_IMAGE // 10**6} MB.")
    try:
        from toolrig.tools.builtin.data.charts import recipe_of
    except MissingExtraError:
        return Picture(data)
    if not (chart := recipe_of(data)):
        return Picture(data)
    title, query = (_UNPRINTABLE.sub("", text) for text in (chart.title, chart.sql))
    return Picture(data, title, query, chart.cautions, cache(lambda: chart.draw(narrow=True)))


def _with_figures(tokens: list[Token]) -> Iterator[Token]:
    """Each paragraph is cut at its images, which become figures."""
    position = 0
    while position < len(tokens):
        if tokens[position].type != "paragraph_open":
            yield tokens[position]
            position += 1
            continue
        opening, inline, closing = tokens[position : position + 3]
        position += 3
        words: list[Token] = []
        depth = 0
        for child in [*(inline.children or ()), None]:
            if child and (depth or child.type != "image"):
                words += [child] if words or child.type != "hardbreak" else []
                depth += child.nesting
                continue
            if any(one.content.strip() or one.type == "image" for one in words):
                yield from (
                    opening,
                    inline.copy(children=words[: -1 if words[-1].type == "hardbreak" else None]),
                    closing,
                )
            if child:
                yield Token("figure", "figure", 0, content=child.content, meta=child.meta)
            words = []


def _titled(title: str, body: list[Token]) -> tuple[str, list[Token]]:
    """The title is the only first-level heading. The text's opening one serves if it is the same, or none is given."""
    if (
        body
        and body[0].type == "heading_open"
        and (first := plain(body[1]))
        and (first.casefold() == title.casefold() or (not title and body[0].tag == "h1"))
    ):
        title, body = first, body[3:]
    if title and any(token.tag == "h1" for token in body):
        for token in body:
            if token.type.startswith("heading"):
                token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return title, body
