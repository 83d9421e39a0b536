"""What the workbook parser leaves out: cells' number formats, and HYPERLINK formulas.

It runs in the process of `unpack`, under that one's limits.
"""

import html
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import PurePosixPath
from xml.etree import ElementTree

Format = str | int  # a format code, or the number of a built-in one
Position = tuple[int, int]  # row and column, from 0

_GENERAL = (0, 49, "General", "@")
_CELL = rb"""<(?:[\w.-]+:)?c(?=[^>]*?\sr=["']([A-Z]+)(\d+)["'])"""
_LINK_FORMULA = re.compile(
    _CELL + rb"[^>]*>\s*<(?:[\w.-]+:)?f[^>]*>\s*=?HYPERLINK\(\s*"
    rb'(?:(?:"|&quot;)((?:(?!&quot;)[^"<])*)(?:"|&quot;)\s*[,)])?',
    re.IGNORECASE,
)
_PERCENT_DECIMALS: dict[Format, int] = {9: 0, 10: 2}
_PERCENT = re.compile(r"[#,]*0(?:\.(0*)#*)?(?:\\? )?%")
_PADDED = re.compile(r"0(?:\\?[- /]|\"[- /]\"|0)*0")


class CellStyles:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        codes = {
            int(each.attrib["numFmtId"]): each.attrib["formatCode"]
            for each in self._elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
        }
        self._formats: dict[bytes, Format] = {}
        for index, style in enumerate(self._elements("xl/styles.xml", "{*}cellXfs/{*}xf")):
            number = int(style.get("numFmtId", 0))
            if (format := codes.get(number, number)) not in _GENERAL:
                self._formats[b"%d" % index] = format
        targets = {
            each.get("Id"): each.get("Target", "")
            for each in self._elements("xl/_rels/workbook.xml.rels", "{*}Relationship")
        }
        self._parts = {
            sheet.get("name"): str(PurePosixPath("/xl", targets.get(value, ""))).lstrip("/")
            for sheet in self._elements("xl/workbook.xml", "{*}sheets/{*}sheet")
            for name, value in sheet.items()
            if name.endswith("}id")
        }

    def formats(self, sheet: str) -> Iterator[tuple[Position, Format]]:
        """Of the cells that have one, row by row."""
        if self._formats:
            styled = re.compile(_CELL + rb"""[^>]*?\ss=["'](\d+)["']""")
            for block in self._blocks(sheet):
                for letters, row, style in styled.findall(block):
                    if style in self._formats:
                        yield _position(letters, row), self._formats[style]

    def link_formulas(self, sheet: str) -> dict[Position, str]:
        """Each one's address, which is empty where the formula computes it."""
        return {
            _position(letters, row): html.unescape(address.decode(errors="replace"))
            for block in self._blocks(sheet)
            if b"HYPERLINK(" in block
            for letters, row, address in _LINK_FORMULA.findall(block)
        }

    def _blocks(self, sheet: str) -> Iterator[bytes]:
        """The sheet's XML, cut between rows."""
        if (part := self._parts.get(sheet, "")) not in self._archive.namelist():
            return
        with self._archive.open(part) as file:
            rest = b""
            while more := file.read(2**22):
                whole, end, rest = (rest + more).rpartition(b"row>")
                yield whole + end

    def _elements(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(part)).findall(path)


def shown(number: float, format: Format) -> str | None:
    """Leading zeros and percentages as the cell shows them, but with no digit rounded away."""
    code = re.sub(r"\[[^]]*]", "", format).partition(";")[0] if isinstance(format, str) else ""
    if (match := _PERCENT.fullmatch(code)) or format in _PERCENT_DECIMALS:
        decimals = len(match[1] or "") if match else _PERCENT_DECIMALS[format]
        percent = Decimal(repr(number)).scaleb(2)
        rounded = f"{percent:.{decimals}f}"
        return f"{rounded}%" if Decimal(rounded) == percent else f"{percent:f}%"
    if _PADDED.fullmatch(code) and 0 <= number < 1e15 and number == int(number):
        picture = re.sub(r'[\\"]', "", code)
        digits = str(int(number)).zfill(places := picture.count("0"))
        return digits[:-places] + picture.replace("0", "{}").format(*digits[-places:])
    return None


def may_pad(format: Format) -> bool:
    return isinstance(format, str) and bool(re.fullmatch(r"(?:\[[^]]*]|[^[#.,])*?00[^.,]*", format))


def _position(letters: bytes, row: bytes) -> Position:
    column = 0
    for letter in letters:
        column = column * 26 + letter - ord("A") + 1
    return int(row) - 1, column - 1
