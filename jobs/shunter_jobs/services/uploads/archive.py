"""Reading a ZIP. Its directory is checked against the limits before anything is unpacked."""

import io
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote
from shunter_jobs.services.uploads.documents import Document

PATH_LENGTH = 1_000
PATH_DEPTH = 32
DIRECTORY_BYTES = 32 * limits.MIB
# Text packs about 4 to 1 and logs 20 to 1. Only filler packs much tighter.
MOST_RATIO = 200
RATIO_APPLIES_FROM = 512 * limits.MIB

TOO_MANY = f"There are more files than the limit of {limits.DOCUMENTS:,}. Upload them in parts."
TOO_LARGE = (
    f"The files take more than the limit of {format_bytes(limits.DOCUMENTS_BYTES)}, unpacked. "
    "Upload them in parts."
)

MADE_HERE = b"Files of one upload"  # the comment of a ZIP into which the site has put them

_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
# Word, Excel, OpenDocument and EPUB files are ZIPs too, and have one of these.
_DOCUMENT_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_SYSTEM_FILE = re.compile(r"(^|/)(\.(?!\.?/)|~\$|__MACOSX/|(Thumbs\.db|desktop\.ini)$)", re.I)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


def unpack(file: IO[bytes], name: str) -> list[Document]:
    """The files in a ZIP. Any other file stands for itself."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if file.read(4) in _SIGNATURES:
        try:
            archive = zipfile.ZipFile(_BoundedReads(file))
        except _DAMAGE:
            if name.lower().endswith(".zip"):
                raise InvalidInput("The ZIP is damaged or incomplete. Make it again.") from None
        else:
            if _DOCUMENT_PARTS.isdisjoint(archive.namelist()) or archive.comment == MADE_HERE:
                return _members(archive, size)
    return [whole(file, name)]


def whole(file: IO[bytes], name: str) -> Document:
    return Document(name, file.seek(0, io.SEEK_END), partial(_rewound, file))


def check_totals(count: int, size: int) -> None:
    if count > limits.DOCUMENTS:
        raise InvalidInput(TOO_MANY)
    if size > limits.DOCUMENTS_BYTES:
        raise InvalidInput(TOO_LARGE)


def is_system_file(path: str) -> bool:
    """Hidden files, and what file managers and office programs leave beside a user's own."""
    return bool(_SYSTEM_FILE.search(path.replace("\\", "/")))


def check_path(given: str) -> str:
    """The path with forward slashes and composed accents."""
    path = unicodedata.normalize("NFC", given).replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or re.match(r"/|[A-Za-z]:/", path):
        raise InvalidInput(
            f"The path {quote(given)} leads out of its folder. Pack the files with relative paths."
        )
    if len(path) > PATH_LENGTH or len(parts) > PATH_DEPTH:
        raise InvalidInput(
            f"The path {quote(given)} is over the limit of {PATH_LENGTH:,} characters or "
            f"{PATH_DEPTH} levels. Shorten it."
        )
    return "/".join(parts)


def _members(archive: zipfile.ZipFile, packed: int) -> list[Document]:
    named = ((_name(entry), entry) for entry in archive.infolist())
    entries = [
        (name, entry)
        for name, entry in named
        if not (name.endswith(("/", "\\")) or is_system_file(name))
    ]
    if not entries:
        raise InvalidInput("There are no files in it, apart from hidden ones.")
    unpacked = sum(entry.file_size for _, entry in entries)
    check_totals(len(entries), unpacked)
    if unpacked > max(RATIO_APPLIES_FROM, MOST_RATIO * packed):
        raise InvalidInput(
            f"The ZIP unpacks to {format_bytes(unpacked)}, over the limit of {MOST_RATIO} times "
            "its own size. Upload its files unpacked."
        )
    documents: dict[str, Document] = {}
    for name, entry in entries:
        path = check_path(name)
        _check_readable(path, entry)
        if path in documents:
            raise InvalidInput(f"Two files are called {quote(path)}. Rename one of them.")
        documents[path] = Document(path, entry.file_size, partial(_opened, archive, entry))
    return list(documents.values())


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without setting the flag for it."""
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _check_readable(path: str, entry: zipfile.ZipInfo) -> None:
    if entry.flag_bits & _ENCRYPTED:
        raise InvalidInput(f"{quote(path)} has a password. Make the ZIP without one.")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise InvalidInput(f"{quote(path)} is a link. Put the file itself in the ZIP.")
    # Python unpacks bzip2 and LZMA with no bound on the memory for one read.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidInput(f"{quote(path)} is packed in an unusual way. Make the ZIP with Deflate.")


@contextmanager
def _opened(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    try:
        if entry.header_offset < 0:
            raise zipfile.BadZipFile
        with archive.open(entry) as file:
            yield file
    except _DAMAGE:
        raise InvalidInput(f"{quote(_name(entry))} is damaged. Make the ZIP again.") from None


@contextmanager
def _rewound(file: IO[bytes]) -> Iterator[IO[bytes]]:
    file.seek(0)
    yield file


class _BoundedReads:
    """`ZipFile` takes its directory in one read, and then builds an object for each entry."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1, /) -> Any:
        if size > DIRECTORY_BYTES:
            raise InvalidInput(TOO_MANY)
        return self._file.read(size)
