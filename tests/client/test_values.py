"""A value arrives equal, or is refused by name."""

import enum
import json
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from django.utils.safestring import SafeString

from shunter import InvalidInput, job
from shunter.protocol.schemas import check_arguments, from_text
from shunter.sdk.arguments import encode_result

PARIS = ZoneInfo("Europe/Paris")
SPRING = datetime(2027, 3, 27, 9, tzinfo=PARIS)
NANO = "2027-03-01T00:00:00.000000001"
Pair = namedtuple("Pair", "left right")


class Level(enum.IntEnum):
    HIGH = 2


class Visit(pydantic.BaseModel, strict=True, frozen=True):
    at: datetime = pydantic.Field(alias="when")
    note: Any = None


@dataclass
class Stay:
    visits: frozenset[Visit]


def taking(annotation):
    def function(value):
        pass

    function.__annotations__ = {"value": annotation}
    return job(function)


def arrives(annotation, value):
    job_type = taking(annotation)
    data = job_type.signature.encode({"value": value})
    check_arguments(job_type.spec, json.loads(data))
    return job_type.decode(data)["value"]


@pytest.mark.parametrize(
    "at",
    [
        SPRING,
        datetime(2027, 10, 31, 2, 30, tzinfo=PARIS),
        datetime(2027, 10, 31, 2, 30, tzinfo=PARIS, fold=1),
        datetime(2027, 3, 28, 2, 30, tzinfo=PARIS),  # which the clocks skip
        datetime(2027, 1, 1, 0, 0, 0, 500_000, tzinfo=ZoneInfo("Europe/London")),
        datetime.fromisoformat("2027-10-31 02:30").replace(fold=1),
    ],
    ids=repr,
)
def test_a_time_keeps_its_zone_and_fold_wherever_it_is(at):
    [visit] = arrives(Stay, Stay(frozenset({Visit(when=at)}))).visits
    got = [
        arrives(datetime | None, at),
        visit.at,
        arrives(Visit, {"when": at}).at,
        *arrives(set[datetime], {at}),
        *arrives(dict[datetime, int], {at: 1}),
    ]
    assert list(map(repr, got)) == [repr(at)] * 5


def test_text_that_looks_like_a_zoned_time_stays_text():
    text = "2027-03-27T09:00:00+01:00[Europe/Paris]"
    assert repr(arrives(tuple[str, datetime], (text, SPRING))) == repr((text, SPRING))
    assert from_text(taking(datetime).spec, {"value": "2027-03-27 09:00[Europe/Paris]"}) == {
        "value": text
    }
    with pytest.raises(InvalidInput, match="'value'"):
        check_arguments(taking(datetime).spec, {"value": text.replace("Paris", "Pariss")})


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (datetime, pd.Timestamp(SPRING), SPRING),
        (datetime, np.datetime64("2027-03-01T00:00:00", "us"), datetime.fromisoformat(NANO[:10])),
        (timedelta, pd.Timedelta("1h"), timedelta(hours=1)),
        (int, np.int64(2**62), 2**62),
        (Any, np.bool_(True), True),
        (Any, np.float32(0.5), 0.5),
        (Any, Level.HIGH, 2),
        (str, SafeString("a"), "a"),
        (list[float], np.array([1.5, 2]), [1.5, 2.0]),
        (list[int], pd.Series([1, 2]), [1, 2]),
        (list[int], {8, 1}, [1, 8]),
        (dict[bool, Level], {True: Level.HIGH}, {True: Level.HIGH}),
        (Pair, Pair(1, 2), Pair(1, 2)),
        (Decimal, 10**30 + 1, Decimal(10**30 + 1)),
    ],
)
def test_an_argument_arrives_equal(annotation, value, expected):
    assert repr(arrives(annotation, value)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, np.array([1, 2])),
        (Any, {"nested": np.array([1])}),
        (Any, pd.Series([1], index=["a"])),
        (list[int], pd.Series([1], index=["a"])),
        (Any, pl.Series([1])),
        (Any, np.datetime64("2027-03-01", "ns")),
        (int, np.timedelta64(5, "ns")),
        (Any, pd.NaT),
        (Any, pd.NA),
        (datetime | None, pd.NaT),
        (datetime, pd.Timestamp(NANO)),
        (datetime, SPRING.replace(tzinfo=dateutil.tz.tzstr("CET-1CEST"))),
        (datetime, SPRING.replace(year=1900)),  # an offset of 9 minutes and 21 seconds
        (time, time(9, tzinfo=PARIS)),
        (Any, Pair(1, 2)),
        (Any, {1, 2}),
        (Any, Decimal(1)),
        (float, 2**53 + 1),
        (dict[str, list[float]], {"a": [2**53 + 1]}),
        (str, b"text"),
    ],
    ids=repr,
)
def test_an_argument_that_would_change_is_refused_by_name(annotation, value):
    with pytest.raises(InvalidInput, match="Argument 'value'"):
        arrives(annotation, value)


def reordered():
    mapping = OrderedDict(a=1, b=2)
    mapping.move_to_end("a")
    return mapping


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (pd.DataFrame({"k": list("nsn"), "v": [1, 2, 3]}).groupby("k").v.sum(), {"n": 4, "s": 2}),
        (pd.Series([1], index=pd.to_datetime(["2027-03-01"])), {"2027-03-01T00:00:00": 1}),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (np.array([["2027-03-01", "NaT"]], "M8[ns]"), [["2027-03-01T00:00:00", None]]),
        (np.datetime64("2027-03-01"), "2027-03-01"),
        ([np.datetime64(NANO), pd.Timestamp(NANO)], [NANO, NANO]),
        (np.array([10**9], "m8[ns]"), ["PT1S"]),
        (np.array([(1, 0)], [("n", "i4"), ("on", "M8[D]")]), [{"n": 1, "on": "1970-01-01"}]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        ({"due": pd.NaT, np.int64(1): pd.NA}, {"due": None, "1": None}),
        (Visit(when=pd.Timestamp(NANO), note=np.int64(1)), {"when": NANO, "note": 1}),
        ([SPRING, SPRING.astimezone(UTC)], ["2027-03-27T09:00:00+01:00", "2027-03-27T08:00:00Z"]),
        (SPRING.replace(year=1900), "1900-03-27T09:00:00+00:09:21"),
        (reordered(), {"b": 2, "a": 1}),
    ],
)
def test_a_result_keeps_what_it_says(value, stored):
    assert repr(json.loads(encode_result(value))) == repr(stored)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (pd.Series([1, 2], index=["a", "a"]), "label twice"),
        (pd.Series([1], index=[("a", "b")]), "key of a dict"),
        (pd.DataFrame({"tolist": [1]}), "DataFrame"),
        (pl.DataFrame({"a": [1]}), "DataFrame"),
        (np.array([1, np.nan]), "no nan"),
        (np.timedelta64(1, "M"), "timedelta64"),
        (pd.Timedelta(1), "nanoseconds"),
        (Visit(when=SPRING, note=[float("inf")]), "no inf"),
        (Visit(when=SPRING, note={1: "a", "1": "b"}), "same as text"),
    ],
)
def test_a_result_that_would_change_is_refused_by_name(value, cause):
    with pytest.raises(InvalidInput, match=cause):
        encode_result(value)
