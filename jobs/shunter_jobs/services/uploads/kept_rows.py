"""The rows of the file that a batch came from, kept for its export."""

import zlib
from typing import Any

import msgspec
from msgspec import Struct

from shunter_jobs.models import Batch, RowChunk
from shunter_jobs.services.uploads.table import Special
from shunter_jobs.services.uploads.writing import LITERALS


class KeptRow(Struct, array_like=True, omit_defaults=True, gc=False):
    """`None` stands for an empty dict, of which a million would keep the collector busy."""

    cells: list[Any]  # as a CSV file shows them
    outcome: int | str  # its job's id, or why it was skipped
    formatted: dict[int, Special] | None = None  # by position, a workbook's cells in a format
    document: str = ""  # the path of its first file
    # The rest is for skipped rows only.
    literals: dict[str, Any] | None = None
    doubts: dict[str, str] | None = None
    extra: tuple[str, ...] = ()  # cells beyond the last column


def write(batch: Batch, columns: list[str], rows: list[KeptRow]) -> None:
    packed = zlib.compress(msgspec.json.encode(rows), 1)
    RowChunk.objects.create(batch=batch, columns=columns, rows=packed)


def columns_of(batch: Batch) -> list[str] | None:
    """`None` if it came from no file."""
    columns = RowChunk.objects.filter(batch=batch).values_list("columns", flat=True).first()
    return None if columns is None else [name for name in columns if name != LITERALS]


def chunk_ids(batch: Batch) -> list[int]:
    return list(RowChunk.objects.filter(batch=batch).order_by("id").values_list("id", flat=True))


def read(chunk_id: int) -> list[KeptRow]:
    chunk = RowChunk.objects.get(id=chunk_id)
    rows = msgspec.json.decode(zlib.decompress(chunk.rows), type=list[KeptRow])
    if chunk.columns[-1:] == [LITERALS]:  # Release 0.1.0 kept them in a last cell.
        for row in rows:
            if row.cells and (literals := row.cells.pop()):
                row.literals = msgspec.json.decode(literals)
    return rows
