"""Reads a trace: CSV with a header, or the Standard Workload Format; plain or gzip."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from msgspec import Struct

from shunter.errors import InvalidInput
from shunter.parsing.values import parse_bytes, parse_number, parse_switch
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import LARGEST_CHUNK, MOST_PER_PROCESS
from shunter.protocol.spec import DEFAULT_PRIORITY

MOST_JOBS = 5_000_000
LONGEST_LINE = 100_000
LATEST_TIME = 1e11  # seconds; later times lose the precision that the scheduler's timers need
HEADER_WITHIN = 50  # lines
REQUIRED = ("id", "submit", "runtime")
SWF_FIELDS = 18


class TraceJob(Struct, gc=False):
    """Times are seconds from any origin. `estimate`, `cpus` and `memory` are as declared."""

    id: str
    submit: float
    runtime: float
    type: str = "job"
    user: str | int | None = None
    priority: int = DEFAULT_PRIORITY
    deadline: float | None = None
    estimate: float | None = None
    cpus: float | None = None
    memory: int | None = None
    size: float = 0.0
    group: str | None = None
    urgent: bool = False
    gpus: int = 0
    preemptible: bool = False
    per_process: int = 1
    chunk: int | None = None
    # What it really used, where that is known. The scheduler learns it when the job ends.
    peak_memory: int | None = None
    cpu_seconds: float | None = None
    failed: bool = False


def _number(least: float, most: float, whole: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        number = parse_number(text)
        if not least <= number <= most or (whole and number % 1):
            kind = "a whole number" if whole else "a number"
            raise InvalidInput(f"{quote(text)} is not {kind} from {least:g} to {most:g}.")
        return int(number) if whole else number

    return parse


_TIME = _number(-LATEST_TIME, LATEST_TIME)
_SECONDS = _number(0, LATEST_TIME)
_TEXT_COLUMNS = ("id", "type", "user", "group")
_COLUMNS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_TEXT_COLUMNS, str),
    "submit": _TIME,
    "runtime": _SECONDS,
    "priority": _number(1, 10, whole=True),
    "deadline": _TIME,
    "estimate": _SECONDS,
    "cpus": _number(0, 1e7),
    "memory": parse_bytes,
    "size": _number(0, 1e18),
    "urgent": parse_switch,
    "gpus": _number(0, 1e6, whole=True),
    "preemptible": parse_switch,
    "per_process": _number(1, MOST_PER_PROCESS, whole=True),
    "chunk": _number(1, LARGEST_CHUNK, whole=True),
}


def read_trace(path: Path) -> list[TraceJob]:
    jobs: list[TraceJob] = []
    lines_of: dict[str, int] = {}
    try:
        with _open(path) as file:
            for line, job in _read(_lines(file)):
                if (first := lines_of.setdefault(job.id, line)) != line:
                    raise InvalidInput(f"line {line}: id {quote(job.id)} is also on line {first}.")
                if len(jobs) == MOST_JOBS:
                    raise InvalidInput(f"line {line}: a trace holds {MOST_JOBS:,} jobs at most.")
                jobs.append(job)
    except InvalidInput as error:
        raise InvalidInput(f"{path}, {error}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"{path} cannot be read: {error}.") from None
    if not jobs:
        raise InvalidInput(f"{path} holds no jobs.")
    return jobs


def _open(path: Path) -> TextIO:
    opener: Callable[..., TextIO] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise InvalidInput(f"line {number}: it is longer than {LONGEST_LINE:,} characters.")
        yield line


def _read(lines: Iterator[str]) -> Iterator[tuple[int, TraceJob]]:
    opening = list(islice(lines, HEADER_WITHIN))
    for number, line in enumerate(opening):
        for separator in ",;\t|":
            names = [name.strip().lower() for name in _cells(line, separator)]
            if len(set(REQUIRED) & set(names)) > 1:
                rest = chain(opening[number + 1 :], lines)
                return _read_csv(names, rest, separator, number + 1)
    data = (line for line in opening if line.strip() and not line.lstrip().startswith(";"))
    if re.fullmatch(r"[-+.\de\s]*", next(data, "")):
        return _read_swf(chain(opening, lines))
    raise InvalidInput(
        "line 1: this is neither the Standard Workload Format nor CSV with a header. "
        f"A header must name the columns {', '.join(REQUIRED)}."
    )


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_csv(
    names: list[str], lines: Iterator[str], separator: str, header_line: int
) -> Iterator[tuple[int, TraceJob]]:
    _check_header(names, header_line)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells) and [cell.lower() for cell in cells] != names:
                yield header_line + rows.line_num, _csv_job(names, cells, separator)
    except (InvalidInput, csv.Error) as error:
        raise InvalidInput(f"line {header_line + rows.line_num}: {error}") from None


def _check_header(names: list[str], line: int) -> None:
    for name in REQUIRED:
        if name not in names:
            raise InvalidInput(f"line {line}: the header has no column {name!r}.")
    for name in names:
        if name in _COLUMNS and names.count(name) > 1:
            raise InvalidInput(f"line {line}: the header has two columns {name!r}.")
        # Other columns are ignored, but a misspelt one would silently change the result.
        if name not in _COLUMNS and (hint := nearest(name, _COLUMNS.keys() - names)):
            raise InvalidInput(f"line {line}: {quote(name)} is not a column of a trace.{hint}")


def _csv_job(names: list[str], cells: list[str], separator: str) -> TraceJob:
    if any(cells[len(names) :]):
        raise InvalidInput(f"it has {len(cells)} values, but the header has {len(names)} columns.")
    values = {}
    for name, text in zip(names, cells, strict=False):
        if text and name in _COLUMNS:
            if separator != "," and "," in text and name not in _TEXT_COLUMNS:
                text = _decimal_point(name, text)
            try:
                values[name] = _COLUMNS[name](text)
            except InvalidInput as error:
                raise InvalidInput(f"{name} {error}") from None
    for name in REQUIRED:
        if name not in values:
            raise InvalidInput(f"{name} is empty.")
    return TraceJob(**values)


def _decimal_point(name: str, text: str) -> str:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise InvalidInput(f"{name} {quote(text)} could be {readings}. Write one of those.")
    return text.replace(",", ".")


def _read_swf(lines: Iterator[str]) -> Iterator[tuple[int, TraceJob]]:
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if fields and not fields[0].startswith(";"):
            try:
                if job := _swf_job(fields):
                    yield number, job
            except InvalidInput as error:
                raise InvalidInput(f"line {number}: {error}") from None


def _swf_job(fields: list[str]) -> TraceJob | None:
    """`None` for a job that never ran. The format writes -1 for what is not known."""
    if len(fields) != SWF_FIELDS:
        raise InvalidInput(f"it has {len(fields)} fields, but the format has {SWF_FIELDS}.")
    submit, runtime, given, asked, requested = (_TIME(fields[n]) for n in (1, 3, 4, 7, 8))
    cpus = given if given > 0 else asked
    if runtime < 0 or cpus <= 0:
        return None
    user = f"u{fields[11]}"
    # The logs name no programs. A user who asks for the same time again most likely reruns one.
    return TraceJob(
        fields[0],
        submit,
        runtime,
        type=f"{user}-{fields[8]}",
        user=user,
        estimate=requested if requested > 0 else None,
        cpus=cpus,
    )
