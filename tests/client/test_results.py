"""A result comes back as its function's return type."""

import enum
import typing
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy
import numpy.typing
import pydantic
import pytest

from shunter import File, job, testing


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Line:
    day: date
    amount: Decimal


class Order(pydantic.BaseModel, strict=True):
    number: int = pydantic.Field(alias="orderNumber")
    lines: list[Line]


class Point(NamedTuple):
    x: int
    y: int


class Row(typing.TypedDict):
    day: date


class Packed(msgspec.Struct):
    day: date


@dataclass
class Report:
    day: date
    table: File


LINE = Line(date(2031, 3, 1), Decimal("9.90"))


def returning(value, hint, **options):
    def give(unused: list[int] = []):  # noqa: B006
        return value

    give.__annotations__["return"] = hint
    return job(name="give", **options)(give)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (None, None),
        (float, 0.1),
        (int, 10**30),
        (bytes, b"\xff\xfe\0?>"),
        (Decimal, Decimal("1.10")),
        (datetime, datetime(2031, 3, 1, 9, 0, 0, 1, UTC)),
        (timedelta, timedelta(days=-400, microseconds=3)),
        (uuid.UUID, uuid.UUID(int=7)),
        (Path, Path("a/b")),
        (Colour, Colour.RED),
        (tuple[int, str], (1, "a")),
        (set[date], {LINE.day}),
        (dict[int, list[Line | None]], {3: [LINE, None]}),
        (str | date, "2031-03-01"),
        ("Line", LINE),
        (Order, Order(orderNumber=1, lines=[LINE])),
        (Point, Point(1, 2)),
        (Row, {"day": LINE.day}),
        (list[Packed], [Packed(LINE.day)]),
        (dict[str, Any], {"a": [1.5, "2031-03-01"]}),
    ],
)
def test_it_equals_what_was_returned(hint, value, caplog):
    result = testing.run(returning(value, hint))
    assert (type(result), result) == (type(value), value)
    assert not caplog.text


@pytest.mark.parametrize("hint", [numpy.ndarray, numpy.typing.NDArray[numpy.float64]])
def test_an_array_is_an_array_again(hint):
    assert testing.run(returning(numpy.eye(2), hint)).trace() == 2


def test_a_file_in_a_typed_result_can_still_be_read():
    report = testing.run(returning(Report(LINE.day, File.new("a.csv", "1,2")), Report))
    assert (report.day, report.table.read_text()) == (LINE.day, "1,2")


def test_each_job_of_a_chunk_gets_the_type_of_an_item():
    assert testing.run(returning([LINE], list[Line | Exception], chunk=4), 1) == LINE


@pytest.mark.parametrize("hint", [Any, "OnlyForTypeCheckers", Exception])
def test_without_a_usable_annotation_it_is_json(hint):
    assert testing.run(returning(LINE, hint)) == {"day": "2031-03-01", "amount": "9.90"}


def test_one_that_breaks_its_annotation_is_json_with_a_warning(caplog):
    assert testing.run(returning({"day": "soon"}, Line)) == {"day": "soon"}
    assert "does not fit its return annotation" in caplog.text
