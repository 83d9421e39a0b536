"""Open a file of jobs, whatever its format. Its content counts for more than its name."""

from pathlib import Path, PurePath

from shunter import limits
from shunter.errors import InvalidInput
from shunter_jobs.services.uploads import delimited, encodings, json_rows, workbook
from shunter_jobs.services.uploads.table import MOST_COLUMNS, Table, Vocabulary

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}


def open_table(path: Path, name: str, vocabulary: Vocabulary, sheet: str, encoding: str) -> Table:
    """`path` is in a scratch folder of its own, which a reader may write to."""
    with path.open("rb") as file:
        start = file.read(8)
    for mark, kind in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InvalidInput(f"The file is {kind}. Upload a plain .xlsx, CSV or JSON file.")
    if start.startswith(b"PK\x03\x04"):
        table = workbook.read(path, vocabulary, sheet)
    else:
        table = _read_text(path, PurePath(name).suffix.lower(), vocabulary, encoding)
    if len(table.columns) > MOST_COLUMNS:
        raise InvalidInput(f"The file has more than {MOST_COLUMNS:,} columns. Remove some.")
    if table.most_rows > limits.BATCH_JOBS and sum(1 for _ in table.lines()) > limits.BATCH_JOBS:
        raise InvalidInput(f"The file has more than {limits.BATCH_JOBS:,} rows. Split it.")
    return table


def _read_text(path: Path, suffix: str, vocabulary: Vocabulary, encoding: str) -> Table:
    text = encodings.as_utf8(path, encoding)
    if not text.start:
        raise InvalidInput("The file is empty.")
    if suffix in (".json", ".jsonl", ".ndjson") or (text.start in "[{" and suffix != ".csv"):
        table = json_rows.read(text.path, text.start)
    else:
        table = delimited.read(text.path, vocabulary, text.line_ends + 1)
    table.encoding = text.encoding
    return table
