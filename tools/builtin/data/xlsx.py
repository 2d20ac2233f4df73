"""What calamine leaves out of an xlsx file, from its XML: far cells, unsaved formulas, hidden rows and currencies."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lxml import etree

from toolrig.tools.builtin.data.numbers import currency_in
from toolrig.tools.builtin.data.sheets import Place, Sheet, cell_name, column_number, fits_in_memory, too_large
from toolrig.tools.environment import extra
from toolrig.tools.errors import MissingExtraError, ToolArgumentError

_MAX_STRAYS = 100
_CELL = rb'<(?:\w+:)?c\b(?=[^>]*\br="([A-Z]{1,3})([0-9]{1,8})")'
_WHOLE_CELL = re.compile(_CELL + rb"[^>]*?(?:/>|>.*?</(?:\w+:)?c>)", re.DOTALL)
_FORMULA = _CELL + rb"[^>]*>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</(?:\w+:)?f>)\s*"
_NO_VALUE = rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v>%s</(?:\w+:)?v>|</(?:\w+:)?c>)"
_HIDDEN = re.compile(rb'<(?:\w+:)?row\b(?=[^>]*\bhidden="(?:1|true)")[^>]*?\br="([0-9]{1,8})"')


@dataclass
class Package:
    """The parts of an xlsx file."""

    data: bytes
    archive: zipfile.ZipFile
    parts: dict[str, str]  # by sheet name
    recalculate: bool  # the program that wrote it asks for that, and saves 0 for each formula
    _xml: bytes = field(default=b"", init=False)

    @classmethod
    def of(cls, data: bytes, archive: zipfile.ZipFile) -> "Package | None":
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            return None
        book, links = (_parse(archive.read(name)) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
        targets = {
            link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/").removeprefix("xl/") for link in links
        }
        parts = {
            sheet.get("name", ""): targets.get(value, "")
            for sheet in book.iter("{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        return cls(
            data, archive, parts, any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iter("{*}calcPr"))
        )

    def readable(self, sheet: Sheet) -> bytes:
        """The file, without this sheet's far cells and with its formulas calculated."""
        part, data = self.parts.get(sheet.name, ""), self.data
        if part not in self.archive.namelist():
            raise ToolArgumentError(f"the sheet {sheet.name!r} is missing from the file.")
        self._xml = xml = self.archive.read(part)
        if strays := _far_cells(xml):
            shown = ", ".join(cell_name(*place) for place in sorted(strays)[:5])
            sheet.notes.append(f"cells far from all the others are left out: {shown}")
            self._xml = _WHOLE_CELL.sub(lambda cell: b"" if _place(cell) in strays else cell[0], xml)
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for name in self.archive.namelist():
                    archive.writestr(name, self._xml if name == part else self.archive.read(name))
            data = packed.getvalue()
        if b"</f>" not in xml and b":f>" not in xml:
            return data
        unsaved = re.finditer(_FORMULA + _NO_VALUE % (b"0?" if self.recalculate else b""), self._xml)
        # An empty text is a value that was saved.
        places = [_place(cell) for cell in unsaved if self.recalculate or b't="str"' not in cell[0]]
        return self._calculated(data, sheet, places) if places else data

    def _calculated(self, data: bytes, sheet: Sheet, places: list[Place]) -> bytes:
        try:
            with extra("reports"):
                import formualizer
            data = bytes(formualizer.recalculate_xlsx_bytes(data)["bytes"])
        except (MissingExtraError, OSError, RuntimeError, ValueError) as error:
            sheet.unknown = dict.fromkeys(places, str(error).partition("\n")[0][:200].rstrip("."))
            return data
        xml = zipfile.ZipFile(io.BytesIO(data)).read(self.parts[sheet.name])
        failed = re.finditer(_FORMULA + rb"<(?:\w+:)?v>(#(?!DIV/0|N/A)[^<]*)<", xml)
        sheet.unknown = {_place(cell): f"it gives {cell[3].decode()}" for cell in failed}
        sheet.notes.append(f"{len(places):,} formulas had no saved value, and were calculated")
        return data

    def annotate(self, sheet: Sheet) -> None:
        """Add the hidden rows, and write out currency formats where they differ within a column."""
        if b' hidden="' in self._xml:
            sheet.hidden = {int(row) - 1 for row in _HIDDEN.findall(self._xml)}
        signs = dict(self._currency_styles())
        if len(set(signs.values())) > 1:
            styled = re.finditer(_CELL + rb'[^>]*\bs="(%s)"' % "|".join(signs).encode(), self._xml)
            columns: dict[int, dict[int, str]] = {}
            for cell in styled:
                row, column = _place(cell)
                if row < len(sheet.rows) and re.fullmatch("-?[0-9.]+", "".join(sheet.rows[row][column : column + 1])):
                    columns.setdefault(column, {})[row] = signs[cell[3].decode()]
            for column, rows in columns.items():
                for row, sign in rows.items() if len(set(rows.values())) > 1 else ():
                    sheet.rows[row][column] = f"{sign}{sheet.rows[row][column]}"

    def _currency_styles(self) -> Iterator[tuple[str, str]]:
        if "xl/styles.xml" in self.archive.namelist():
            styles = _parse(self.archive.read("xl/styles.xml"))
            codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iter("{*}numFmt")}
            for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
                # In [$€-407] the dollar only opens the bracket.
                if sign := currency_in(
                    re.sub(r"\[\$([^]-]*)[^]]*]|\[[^]]*]", r"\1", codes.get(style.get("numFmtId"), ""))
                ):
                    yield str(n), sign


def _parse(xml: bytes) -> Any:
    try:
        return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise ToolArgumentError(f"it is damaged: {error}") from error


def _place(cell: re.Match[bytes]) -> Place:
    return int(cell[2]) - 1, column_number(cell[1].decode())


def _far_cells(xml: bytes) -> set[Place]:
    """The few cells that would stretch the sheet over millions of empty ones. More than a few are refused."""
    filled = xml.count(b"v>") // 2 + xml.count(b"is>") // 2
    letters, digits = set(re.findall(rb' r="([A-Z]{1,3})[0-9]', xml)), re.findall(rb'row r="([0-9]{1,8})"', xml)
    if digits and fits_in_memory(
        max(map(int, digits)), max(map(column_number, map(bytes.decode, letters)), default=0), filled
    ):
        return set()
    places = [_place(cell) for cell in _WHOLE_CELL.finditer(xml) if b"</" in cell[0]]
    rows, columns = (sorted(place[axis] for place in places) for axis in (0, 1))
    strays: set[Place] = set()
    while places[len(strays) :] and not fits_in_memory(rows[-1], columns[-1], filled):
        corner = rows[-1], columns[-1]
        axis = (columns[-1] + 1) / (columns[len(columns) // 2] + 1) > (rows[-1] + 1) / (rows[len(rows) // 2] + 1)
        edge, kept = (columns if axis else rows)[-1], [place for place in places if place not in strays]
        strays |= {place for place in kept if place[axis] == edge}
        if len(strays) > min(_MAX_STRAYS, len(places) // 2):
            raise too_large(*corner)
        rows, columns = (sorted(place[axis] for place in kept if place not in strays) for axis in (0, 1))
    return strays
