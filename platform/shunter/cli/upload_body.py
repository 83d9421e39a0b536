"""The body of an upload: local files and folders, read while they are sent."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import click
from urllib3.fields import format_multipart_header_param

from shunter import limits
from shunter.client.transfers import read_unchanged
from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote


class _Part(NamedTuple):
    path: Path
    name: str
    size: int


class Body:
    """One file goes as it is, and several as a form. It can be sent more than once."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self._boundary = secrets.token_hex(16)
        self._is_form = len(parts) > 1
        self.name = "" if self._is_form else PurePosixPath(parts[0].name).name
        self.size = sum(part.size for part in parts)
        if self.size > limits.DOCUMENTS_BYTES:
            limit = format_bytes(limits.DOCUMENTS_BYTES)
            raise InvalidInput(f"The files are over the limit of {limit}. Upload them in parts.")
        self._length = self.size + sum(len(self._before(part)) for part in parts) + len(self._end())

    @property
    def headers(self) -> dict[str, str]:
        form = f"multipart/form-data; boundary={self._boundary}"
        kind = form if self._is_form else "application/octet-stream"
        return {"Content-Type": kind, "Content-Length": str(self._length)}

    def __iter__(self) -> Iterator[bytes]:
        is_quiet = not sys.stderr.isatty() or (not self._is_form and self.size < limits.MIB)
        with click.progressbar(
            length=max(self.size, 1), label="Sending", file=sys.stderr, hidden=is_quiet
        ) as bar:
            for part in self._parts:
                yield self._before(part)
                with _naming(part.path), part.path.open("rb") as source:
                    for chunk in read_unchanged(source, part.size, part.name):
                        yield chunk
                        bar.update(len(chunk))
            yield self._end()

    def _before(self, part: _Part) -> bytes:
        if not self._is_form:
            return b""
        name = format_multipart_header_param("filename", part.name.replace("\\", "_"))
        line_break = "" if part is self._parts[0] else "\r\n"
        disposition = f'Content-Disposition: form-data; name="file"; {name}'
        return f"{line_break}--{self._boundary}\r\n{disposition}\r\n\r\n".encode()

    def _end(self) -> bytes:
        return f"\r\n--{self._boundary}--\r\n".encode() if self._is_form else b""


@contextmanager
def body_of(paths: Sequence[str]) -> Iterator[Body]:
    if len(paths) == 1 and not (Path(paths[0]).is_file() or Path(paths[0]).is_dir()):
        # A pipe has no length, and cannot be read twice.
        with (
            _naming(paths[0]),
            click.open_file(paths[0], "rb") as pipe,
            NamedTemporaryFile() as copy,
        ):
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Body([_Part(Path(copy.name), "stdin", copy.tell())])
        return
    parts: dict[Path, _Part] = {}
    for given in map(Path, paths):
        with _naming(given):
            for path in _files_in(given) if given.is_dir() else [given]:
                whole = Path(os.path.normpath(path.absolute()))
                parts[whole] = _Part(path, "", path.stat().st_size)
                if len(parts) > limits.DOCUMENTS:
                    raise InvalidInput(
                        f"There are more files than the limit of {limits.DOCUMENTS:,}. "
                        "Upload them in parts."
                    )
    if not parts:
        raise InvalidInput(f"{quote(paths[0])} has no files in it, apart from hidden ones.")
    # Each is named from where the given paths meet, as a browser names those of a folder.
    root = os.path.commonpath(
        Path(os.path.normpath(Path(each).absolute())).parent for each in paths
    )
    yield Body(
        [
            part._replace(name=click.format_filename(whole.relative_to(root).as_posix()))
            for whole, part in parts.items()
        ]
    )


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_in(path)
        elif path.is_file():
            yield path


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"Cannot read {quote(str(path))}: {error.strerror}.") from None
