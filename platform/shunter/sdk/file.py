"""`shunter.File`."""

import atexit
import io
import os
import secrets
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import msgspec

from shunter.client import backend
from shunter.client.backend import FileStore
from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.protocol.references import MARK, SCHEMA, Reference, check_size, is_reference, safe_name
from shunter.sdk import context

StrPath = str | os.PathLike[str]

# Until it is stored, JSON names a file by a random token, never by its path. So no data that a job
# passes on can make it send one of its machine's files.
LOCAL = "local-"
by_token: "weakref.WeakValueDictionary[str, File]" = weakref.WeakValueDictionary()


class File:
    """A file on this machine, or a stored one, whose bytes are fetched when they are first read."""

    def __init__(self, path: StrPath, name: str | None = None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(
                f"File takes a path, not {quote(path)}. For content, use File.new(name, content)."
            )
        self._path: Path | None = Path(path).absolute()
        self.name = safe_name(self._path.name if name is None else name)
        self._stored: tuple[Reference, FileStore | None] | None = None
        self._fetching = threading.Lock()
        self._token = LOCAL + secrets.token_hex(16)
        by_token[self._token] = self

    @classmethod
    def new(cls, name: str, content: str | bytes | IO[bytes] = b"") -> "File":
        """A temporary file to write at `path`. It lasts for the attempt, else for this object."""
        folder = Path(tempfile.mkdtemp(prefix="shunter-", dir=_attempt_folder()))
        file = cls(folder / safe_name(name))
        if not context.running():
            weakref.finalize(file, _remove, folder, os.getpid())
        if isinstance(content, str):
            content = content.encode()
        with file.path.open("wb") as sink:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, sink)
        return file

    @classmethod
    def from_reference(cls, reference: Reference, store: FileStore | None = None) -> "File":
        if local := by_token.get(reference["$file"]):
            return local
        file = cls("", reference["name"])
        file._path, file._stored = None, (reference, store)
        _attempt_folder()  # It has to exist before the job forks, for the job to remove it.
        return file

    @property
    def size(self) -> int:
        return self._stored[0]["size"] if self._stored and self._is_as_stored() else self.check()[0]

    @property
    def path(self) -> Path:
        """A stored file's local copy lasts for the attempt, else for this process."""
        with self._fetching:
            if self._path is None:
                copy = Path(tempfile.mkdtemp(dir=_attempt_folder() or _own_folder())) / self.name
                self._fetch_to(copy)
                os.utime(copy, (_UNTOUCHED, _UNTOUCHED))
                self._path = copy
            return self._path

    def open(self, mode: str = "rb", **options: Any) -> IO[Any]:
        """As `Path.open`, but text is UTF-8 unless `encoding` says otherwise."""
        if "b" not in mode:
            options.setdefault("encoding", "utf-8")
        if self._path or context.running() or mode not in ("r", "rt", "rb"):
            return self.path.open(mode, **options)
        # A long-lived process must not pile up copies, so this one goes when it is closed.
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._fetch(copy)
        copy.seek(0)
        return copy if "b" in mode else io.TextIOWrapper(copy, **options)

    def read_bytes(self) -> bytes:
        with self.open() as opened:
            return bytes(opened.read())

    def read_text(self, encoding: str = "utf-8", errors: str | None = None) -> str:
        with self.open("r", encoding=encoding, errors=errors) as opened:
            return str(opened.read())

    def save(self, target: StrPath) -> Path:
        """Copy it to this path, or into this folder under its own name."""
        path = Path(target, self.name) if Path(target).is_dir() else Path(target)
        if self._path:
            shutil.copyfile(self._path, path)
        else:
            self._fetch_to(path)
        return path

    def store(self) -> "File":
        """Send it to the site now, for any number of submissions to share."""
        if self._is_as_stored():
            return self
        self.check()
        store = destination()
        return File.from_reference(store.store_file(self.path, self.name), store)

    def reference(self) -> Reference:
        """What stands for it in JSON."""
        if self._stored and self._is_as_stored():
            return self._stored[0]
        return {"$file": self._token, "name": "", "size": 0}

    def check(self) -> tuple[int, int]:
        """The local file's size and time of change. Raises unless it can be stored."""
        try:
            facts = self.path.stat()
            if stat.S_ISREG(facts.st_mode):
                self.path.open("rb").close()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            fix = " Make a result with File.new(name)." if context.running() else ""
            raise InvalidInput(f"Cannot read {str(self.path)!r}: {cause}.{fix}") from None
        if not stat.S_ISREG(facts.st_mode):
            raise InvalidInput(f"{str(self.path)!r} is not a plain file. Save or pack it as one.")
        check_size(self.name, facts.st_size)
        return facts.st_size, facts.st_mtime_ns

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<file {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.reference() == other.reference()

    def __hash__(self) -> int:
        return hash(self.name)

    def __deepcopy__(self, memo: object) -> "File":
        return self

    def __reduce__(self) -> tuple[Callable[..., "File"], tuple[Path, str]]:
        """Another process, as of a pool, gets the local copy."""
        return File, (self.path, self.name)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        as_json = core_schema.plain_serializer_function_ser_schema(cls.reference, when_used="json")
        return core_schema.no_info_plain_validator_function(_validate, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> Any:
        return msgspec.to_builtins(SCHEMA)  # A copy, since pydantic adds to it.

    def _is_as_stored(self) -> bool:
        """False once its local copy has been written to, so that no change is lost."""
        try:
            return bool(self._stored) and (
                self._path is None or self._path.stat().st_mtime == _UNTOUCHED
            )
        except FileNotFoundError:
            return True

    def _fetch(self, sink: IO[bytes]) -> None:
        assert self._stored
        reference, store = self._stored
        (store or destination()).fetch_file(reference, sink)

    def _fetch_to(self, path: Path) -> None:
        """The path holds the whole file, or is left as it was."""
        partial = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with partial.open("xb") as sink:
                self._fetch(sink)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


_UNTOUCHED = 946_684_800  # A time of change that no write gives, and that ZIP can still hold.


def destination() -> FileStore:
    if running := context.running():
        from shunter.sdk.attempt_files import files_of

        return files_of(running)
    return backend.chosen()


def revive(value: Any, store: FileStore | None = None) -> Any:
    """A JSON value, with a `File` in place of each reference."""

    def walk(item: Any) -> Any:
        if is_reference(item):
            return File.from_reference(item, store)
        if isinstance(item, dict):
            return {key: walk(each) for key, each in item.items()}
        return list(map(walk, item)) if isinstance(item, list) else item

    holds_files = isinstance(value, dict | list) and MARK in msgspec.json.encode(value)
    return walk(value) if holds_files else value


def _validate(value: object) -> File:
    if isinstance(value, File):
        return value
    if is_reference(value):
        return File.from_reference(value)
    raise ValueError("it takes a file, as shunter.File('notes.txt')")


def _attempt_folder() -> Path | None:
    if running := context.running():
        from shunter.sdk.attempt_files import files_of

        return files_of(running).folder
    return None


def _before_fork() -> None:
    """A folder that a fork made for itself would be swept away once the fork had ended."""
    with suppress(OSError):
        _attempt_folder()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


@cache
def _own_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="shunter-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)
