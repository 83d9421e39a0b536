"""Write rows as CSV or xlsx, so that no cell becomes a formula and no digit is lost."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from django.http import FileResponse

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter_jobs.services.uploads.table import Special, as_text

EXPORT_MARK = "job.id"  # the column by which an export is known when it comes back
LITERALS = "job.blanks"  # see `literals`
DOUBTS = "job.doubts"  # the cells for which a row was skipped, where the export would hide why
EXTRA = "job.extra"  # and a number: a skipped row's cells beyond the last column
FILES = "job.files"  # where a ZIP has the row's result files
CELL_LENGTH = 32_767  # in xlsx
CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

# Where semicolons separate cells, a spreadsheet sees no quotes around ours. It then starts a new
# cell after each semicolon and each line break.
_START = r"(?:\A|(?<=[;\r\n]))"
_FORMULA = r"(?='*[^\S\r\n]*(?:[=@]|[+-](?![\d.,]+(?:[eE][+-]?\d+)?\Z)))"
_NEEDS_ESCAPE = re.compile(_START + _FORMULA)
_ESCAPED = re.compile(f"{_START}'{_FORMULA}")


def escape(text: str) -> str:
    is_plain = text[:1].isalnum() and not (";" in text or "\n" in text or "\r" in text)
    return text if is_plain else _NEEDS_ESCAPE.sub("'", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub("", text) if "'" in text else text


def table_file(
    format: str, header: list[str], rows: Iterable[Sequence[Any]], text_columns: Iterable[int] = ()
) -> IO[bytes]:
    """A temporary file. `text_columns` keep what is typed into them later as text."""
    if format not in CONTENT_TYPES:
        raise InvalidInput(f"The format {quote(format)} is neither csv nor xlsx.")
    file = TemporaryFile()  # noqa: SIM115 (the caller closes it)
    try:
        if format == "csv":
            _write_csv(file, header, rows)
        else:
            _write_xlsx(file, header, rows, set(text_columns))
    except BaseException:
        file.close()
        raise
    file.seek(0)
    return file


def download(stem: str, format: str, file: IO[bytes]) -> FileResponse:
    return FileResponse(
        file, as_attachment=True, filename=f"{stem}.{format}", content_type=CONTENT_TYPES[format]
    )


def _write_csv(file: IO[bytes], header: list[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # Excel needs the mark.
    writer = csv.writer(text)
    writer.writerow(map(escape, header))
    writer.writerows([escape(as_text(cell)) for cell in row] for row in rows)
    text.detach()


def _write_xlsx(
    file: IO[bytes], header: list[str], rows: Iterable[Sequence[Any]], text_columns: set[int]
) -> None:
    import xlsxwriter

    with TemporaryDirectory(prefix="shunter-export-") as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        with xlsxwriter.Workbook(file, options) as book:
            sheet = book.add_worksheet("Jobs")
            as_typed = book.add_format({"num_format": "@"})
            for at, name in enumerate(header):
                width = min(max(len(name) + 4, 16), 40)
                sheet.set_column(at, at, width, as_typed if at in text_columns else None)
            sheet.freeze_panes(1, 0)
            sheet.set_row(0, None, book.add_format({"bold": True}))
            style = cache(lambda format: book.add_format({"num_format": format}))
            _write_row(sheet, 0, header, style)
            for number, row in enumerate(rows, 1):
                _write_row(sheet, number, row, style)


def _write_row(sheet: Any, number: int, row: Sequence[Any], style: Callable[[Any], Any]) -> None:
    for at, cell in enumerate(row):
        if type(cell) is Special:
            sheet.write_number(number, at, cell.value, style(cell.format))
        elif isinstance(cell, bool):
            sheet.write_boolean(number, at, cell)
        elif isinstance(cell, int | float) and abs(cell) < 1e15:
            sheet.write_number(number, at, cell)
        elif len(text := as_text(cell)) > CELL_LENGTH:
            raise InvalidInput(
                f"Row {number + 1} has a cell of more than {CELL_LENGTH:,} characters, which "
                "xlsx cannot hold. Export as CSV."
            )
        elif text.startswith("<r>"):  # XlsxWriter would take it for markup of its own.
            sheet.write_rich_string(number, at, text[0], text[1], text[2:])
        elif text:
            sheet.write_string(number, at, text)
