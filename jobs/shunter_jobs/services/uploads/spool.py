"""A list that lives in a temporary file, and is read back a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from shunter import limits

T = TypeVar("T")

_CHUNK_ITEMS = 5_000
_CHUNK_BYTES = 2 * limits.MIB


class Spool(Generic[T]):
    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path = path
        self._decoder = msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        self._pending: list[bytes] = []
        self._size = 0

    def append(self, item: T) -> None:
        self._pending.append(encoded := msgspec.json.encode(item))
        self._size += len(encoded)
        if self._size > _CHUNK_BYTES or len(self._pending) >= _CHUNK_ITEMS:
            self._flush()

    def chunks(self) -> Iterator[list[T]]:
        self._flush()
        with self._path.open("rb") as file:
            yield from map(self._decoder.decode, file)

    def _flush(self) -> None:
        with self._path.open("ab") as file:
            if self._pending:
                file.write(b"[%b]\n" % b",".join(self._pending))
        self._pending, self._size = [], 0
