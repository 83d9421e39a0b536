"""Text is Unicode, unless its bytes leave no doubt or the user says otherwise."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote

ENCODINGS = {
    "utf-8": "UTF-8",
    "utf-16": "UTF-16",
    "cp1252": "Western European (Windows)",
    "cp1250": "Central European (Windows)",
    "cp1251": "Cyrillic (Windows)",
    "cp1253": "Greek (Windows)",
    "cp1254": "Turkish (Windows)",
    "cp1255": "Hebrew (Windows)",
    "cp1256": "Arabic (Windows)",
    "cp1257": "Baltic (Windows)",
    "mac_roman": "Western European (Mac)",
    "cp932": "Japanese",
    "gb18030": "Simplified Chinese",
    "cp950": "Traditional Chinese",
    "cp949": "Korean",
}


# What every Windows code page for Latin script writes alike, where it stands as in such text.
# Other bytes are ambiguous: the same one is ñ in Madrid, ń in Warsaw and ņ in Riga.
_BEYOND_DOUBT = re.compile(
    r"(?<=[A-Za-z])[äöüßéó]+|(?<=[A-Z])[ÄÖÜÉÓ]|(?<![a-z])[ÄÖÜÉÓäöüé](?=[A-Za-zß])"
    r"|(?<![^ -@\t\r\n])[€°\N{EN DASH}\N{NO-BREAK SPACE}](?![a-z])"
)


class Text(NamedTuple):
    path: Path
    encoding: str  # that it had
    start: str  # its first visible character
    line_ends: int


def as_utf8(source: Path, chosen: str) -> Text:
    encoding = _encoding(source, chosen)
    target, start, line_ends = source.with_name("text"), "", 0
    with (
        source.open(encoding=encoding, newline="") as original,
        target.open("w", encoding="utf-8", newline="") as copy,
    ):
        try:
            while block := original.read(2**20):
                block = block if start else block.removeprefix("\ufeff")
                start = start or block.lstrip()[:1]
                line_ends += block.count("\n") + block.count("\r") - block.count("\r\n")
                copy.write(block)
        except UnicodeError as error:
            raise InvalidInput(_undecodable(error, encoding)) from None
    return Text(target, encoding, start, line_ends)


def _encoding(source: Path, chosen: str) -> str:
    if not chosen:
        return _evident_encoding(source)
    name = chosen.lower().replace("windows-", "cp")
    if name not in ENCODINGS:
        raise InvalidInput(f"The encoding {quote(chosen)} is not one of {', '.join(ENCODINGS)}.")
    return name


def _evident_encoding(source: Path) -> str:
    found = "utf-8"
    with source.open("rb") as file:
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        while block := file.read(2**16) + file.readline(2**16):
            if not block.isascii():
                if not _BEYOND_DOUBT.sub("", block.decode("cp1252", "replace")).isascii():
                    return "utf-8"
                found = "cp1252"
    return found


def _undecodable(error: UnicodeError, encoding: str) -> str:
    fix = "Save it as UTF-8 (in Excel, “CSV UTF-8”), or choose its encoding."
    if encoding == "utf-8" and isinstance(error, UnicodeDecodeError):
        before = re.split(rb"[\r\n]", error.object[: error.start])[-1][-15:]
        excerpt = before + error.object[error.start :].splitlines()[0][:20]
        western = quote(excerpt.decode("cp1252", "replace"))
        fix += f" If {western} looks right, that is {ENCODINGS['cp1252']}, or cp1252."
        return f"The file is not UTF-8 text, and its bytes fit several encodings. {fix}"
    return f"The file is not {ENCODINGS[encoding]} text. {fix}"
