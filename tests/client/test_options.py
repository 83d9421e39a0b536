import json
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.errors import InvalidInput
from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.values import parse_bytes, parse_duration, parse_when
from shunter.protocol.options import OPTION_NAMES, parse_options
from shunter.protocol.spec import Options, Rate, Ref, class_name

DAY = datetime.fromisoformat("2027-01-31")


def test_every_option_has_a_parser():
    assert set(OPTION_NAMES) == set(Options.__struct_fields__)


@pytest.mark.parametrize(
    ("name", "spellings", "meaning"),
    [
        ("priority", [9, "9", " 9 ", 9.0, "9.0"], 9),
        ("urgent", [True, "TRUE", "yes", "on", 1, "1"], True),
        ("urgent", [False, "No", 0.0], False),
        ("estimate", [5400, "1h30m", "90 min", "1:30:00", timedelta(hours=1.5), time(1, 30)], 5400),
        ("memory", [2**31, "2GiB", "2 gib", "2G", "2048Mi"], 2**31),
        ("memory", ["1.5GB"], 1_500_000_000),
        ("resources", [{"gpu": 2}, "gpu=2", ["gpu = 2"], "gpu=2, disk=0"], {"gpu": 2}),
        ("rate", ["30/min", "30/60s", "30 / minute", Rate(30, 60)], Rate(30, 60)),
        ("after", ["12, batch:3", [12, "batch:3", 12.0]], (Ref("job", 12), Ref("batch", 3))),
        ("deadline", ["2h", 7200, timedelta(hours=2)], 7200),
        ("deadline", [DAY, date(2027, 1, 31), "31/01/2027", "1/31/27", "31 Jan 2027"], DAY),
        ("deadline", ["03.04.2027", "2027/04/03"], DAY.replace(month=4, day=3)),
        ("start_at", ["2027-01-31T00:00Z", "Jan 31 2027 2am +02:00"], DAY.replace(tzinfo=UTC)),
        ("group", [None, "", "  "], None),
    ],
)
def test_each_spelling_gives_the_same_value(name, spellings, meaning):
    for spelling in spellings:
        assert getattr(parse_options({name: spelling}), name) == meaning, spelling


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("prioritty", 5, "Did you mean 'priority'"),
        ("priority", 11, "from 1 to 10"),
        ("priority", 2.5, "whole number"),
        ("priority", True, "whole number"),
        ("estimate", -1, "negative"),
        ("estimate", float("nan"), "not a duration"),
        ("estimate", "inf", "not a duration"),
        ("estimate", "1:30", "not a duration"),
        ("estimate", "1.2.3s", "not a duration"),
        ("timeout", 0, "above zero"),
        ("deadline", "soon", "not a date or time"),
        ("deadline", "03/04/2027", "2027-03-04 or 2027-04-03"),
        ("deadline", "09:00", "a time or a duration"),
        ("deadline", "20270131", "a time or a duration"),
        ("deadline", "Jan 31", "not a date or time"),
        ("deadline", "31 Jan 2027 10:00 CST", "not a date or time"),
        ("deadline", "31 Jan 2027 10:00 GMT+3", "not a date or time"),
        ("deadline", 1_800_000_000, "10 years"),
        ("deadline", "0001-01-01", "1970"),
        ("memory", "1,5GB", "not a size"),
        ("memory", 512, "Add a unit"),
        ("cpus", 0, "above 0"),
        ("group", "a.b", "letters, digits"),
        ("idempotency_key", "a\0b", "printable"),
        ("idempotency_key", "k" * 201, "200 characters"),
        ("resources", "gpu", "gpu=1"),
        ("rate", "30", "30/min"),
        ("after", "sibling:1", "batch:3"),
    ],
)
def test_a_bad_option_is_named_with_its_cause(name, value, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        parse_options({name: value})
    assert list(refusal.value.problems) == [name]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.sampled_from(OPTION_NAMES),
    st.recursive(
        st.text() | st.text("0123456789:./-+ hmsTZ") | st.floats() | st.integers() | st.times(),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
        max_leaves=3,
    ),
)
def test_any_value_is_parsed_or_refused_in_one_printable_line(name, value):
    try:
        outcome = repr(parse_options({name: value}))
    except InvalidInput as error:
        outcome = str(error)
    assert outcome.isprintable()


@settings(derandomize=True, deadline=None)
@given(st.floats(0.001, 1e8), st.integers(0, 2**55))
def test_formatted_amounts_can_be_read_back(seconds, count):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06)
    assert parse_bytes(format_bytes(count)) == pytest.approx(count, rel=0.06)


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-31 09.30",
        "2027-01-31T09,30",
        "2027-01-31 09:30.15",
        "2027-01-31+02:00",
        "2027-01-31 09:00 UTC +2",
        "2027-01-31 09:00 GMT (+02:00)",
        "2027-01-31 9am GMT+2",
        "Sun Jan 31 2027 09:00:00 GMT+0100 (CET)",
    ],
)
def test_a_time_is_refused_rather_than_read_as_another(text):
    with pytest.raises(InvalidInput, match="Write it like"):
        parse_when(text)


@pytest.mark.parametrize("text", ["31-JAN-2027 00:00Z", "2027-01-31 02:00:00.0+02:00"])
def test_a_month_is_no_zone_and_seconds_may_have_a_fraction(text):
    assert parse_when(text) == DAY.replace(tzinfo=UTC)


def test_a_time_without_a_zone_is_left_for_the_site_to_place():
    assert parse_when("2027-01-31 09:00").tzinfo is None


@pytest.mark.parametrize(
    ("retry_on", "retries"),
    [
        (None, 2),
        (ValueError, 2),
        ([KeyError, json.JSONDecodeError], 2),
        ("KeyError, JSONDecodeError", 2),
        ("json.JSONDecodeError", 2),
        ("js.JSONDecodeError", 0),
        ("DecodeError", 0),
        (OSError, 0),
        ((), 0),
    ],
)
def test_retries_cover_the_named_classes_their_subclasses_and_timeouts(retry_on, retries):
    options = parse_options({"retries": 2, "retry_on": retry_on})
    assert options.retries_after(tuple(map(class_name, json.JSONDecodeError.__mro__))) == retries
    assert options.retries_after(()) == 2
