import enum
import itertools
import json
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal
from uuid import UUID

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter import InvalidInput, job
from shunter.protocol.schemas import check_arguments, check_schema, from_text
from shunter.protocol.spec import TypeSpec
from shunter.sdk.arguments import encode_result


class Colour(enum.Enum):
    RED = "red"


class Shop(pydantic.BaseModel):
    opened: date
    rating: float = 0.0
    key: pydantic.SecretStr | None = None


@dataclass
class Point:
    x: int


@job
def sample(
    text: str = "",
    count: int = 0,
    ratio: float = 0,
    flag: bool = False,
    day: date | None = None,
    moment: datetime | None = None,
    span: timedelta | None = None,
    price: Decimal | None = None,
    key: UUID | None = None,
    colour: Colour = Colour.RED,
    size: Literal[1, 2] = 1,
    shop: Shop | None = None,
    point: Point | None = None,
    path: Path | None = None,
    blob: bytes = b"",
    codes: list[str] | None = None,
    by_number: dict[int, str] | None = None,
    either: int | str = 0,
    anything=None,
):
    pass


def nest(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def send(arguments):
    """The way of arguments from a submitter, past the site's check, to a worker."""
    data = sample.signature.encode(arguments)
    check_arguments(sample.spec, json.loads(data))
    return sample.decode(data)


def test_annotated_arguments_arrive_as_their_types():
    arguments = {
        "text": "nul \0 and 😀",
        "count": 10**40,
        "day": date(2027, 1, 31),
        "moment": datetime.fromisoformat("2027-01-31 09:00"),
        "span": timedelta(days=1, seconds=1.5),
        "price": Decimal("12345678901234567890.10"),
        "key": UUID(int=7),
        "colour": Colour.RED,
        "shop": Shop(opened=date(2020, 2, 2)),
        "point": Point(3),
        "path": Path("a/b"),
        "blob": bytes(range(256)),
        "by_number": {1: "one"},
        "anything": nest(63),
    }
    assert repr(send(arguments)) == repr(arguments)


def test_values_may_be_given_in_their_json_form():
    arrived = send({"day": "2027-01-31", "shop": {"opened": date(2020, 2, 2)}, "anything": (1, 2)})
    assert arrived == {
        "day": date(2027, 1, 31),
        "shop": Shop(opened=date(2020, 2, 2)),
        "anything": [1, 2],
    }


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("txt", "a", "Did you mean 'text'"),
        ("count", "five", "integer"),
        ("count", "5", "integer"),
        pytest.param("count", 10**5000, "4300 digits", id="huge"),
        ("ratio", float("nan"), "no nan"),
        ("anything", {"a": [float("inf")]}, "no inf"),
        ("shop", Shop(opened=date.min, rating=float("nan")), "no nan"),
        pytest.param("text", "\ud800", "surrogate", id="surrogate"),
        ("anything", object(), "object is not JSON"),
        ("anything", itertools.count(), "count is not JSON"),
        ("anything", date.min, "changed"),
        ("anything", {1: "one"}, "changed"),
        ("anything", b"bytes", "changed"),
        ("shop", Shop(opened=date.min, key="secret"), "changed"),
        ("anything", nest(64), "64 levels"),
        ("anything", nest(100_000), "64 levels"),
        pytest.param("text", "x" * 2**21, "1 MiB", id="large"),
    ],
)
def test_what_would_not_arrive_intact_is_refused(name, value, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        sample.signature.encode({name: value})
    assert str(refusal.value).isprintable()


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_json_value_survives_as_an_argument_and_as_a_result(value):
    assert repr(send({"anything": value})["anything"]) == repr(value)
    assert repr(json.loads(encode_result(value))) == repr(value)


def test_rich_results_are_stored_in_their_json_form():
    result = {1: Shop(opened=date(2020, 2, 2)), "price": Decimal("1.10"), "at": Point(3)}
    assert json.loads(encode_result(result)) == {
        "1": {"opened": "2020-02-02", "rating": 0, "key": None},
        "price": "1.10",
        "at": {"x": 3},
    }


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        pytest.param("x" * 2**21, "1 MiB", id="large"),
        ([float("nan")], "no nan"),
        ({1: "a", "1": "b"}, "same as text"),
        ({None: 1}, "key of a dict"),
        ({("eu", 2027): 1}, "key of a dict"),
        (print, "not JSON"),
        (nest(65), "64 levels"),
    ],
)
def test_an_unstorable_result_says_why(value, cause):
    with pytest.raises(InvalidInput, match=cause):
        encode_result(value)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("text", "007", "007"),
        ("text", " null ", " null "),
        ("count", "007", 7),
        ("count", "12345678901234567891", 12345678901234567891),
        ("count", "3.0", 3),
        ("ratio", "1e3", 1000),
        ("flag", "TRUE", True),
        ("day", "31/01/2027", date(2027, 1, 31)),
        ("day", "2027-01-31 00:00:00", date(2027, 1, 31)),
        ("day", "null", None),
        ("span", "1h", timedelta(hours=1)),
        ("price", "12345678901234567890.10", Decimal("12345678901234567890.10")),
        ("colour", "Red", Colour.RED),
        ("size", "2", 2),
        ("point", '{"x": 3}', Point(3)),
        ("codes", "007, 8", ["007", "8"]),
        ("codes", '["a,b"]', ["a,b"]),
        ("either", "7", 7),
        ("either", "007", "007"),
        ("anything", "7", 7),
        ("anything", "1.10", "1.10"),
        ("anything", "[1, 2]", [1, 2]),
    ],
)
def test_typed_text_is_read_by_the_type_of_its_argument(name, text, value):
    assert send(from_text(sample.spec, {name: text})) == {name: value}


def test_blank_text_leaves_the_default_unless_the_argument_is_text():
    assert from_text(sample.spec, {"count": " ", "day": "", "text": ""}) == {"text": ""}


def test_each_unreadable_text_gets_its_own_message():
    with pytest.raises(InvalidInput) as refusal:
        from_text(sample.spec, {"count": "1.5", "ratio": "1,5", "day": "03/04/2027", "text": "ok"})
    assert list(refusal.value.problems) == ["count", "ratio", "day"]


def test_the_schema_check_names_each_argument_at_fault():
    with pytest.raises(InvalidInput) as refusal:
        check_arguments(
            sample.spec, {"day": "2027-02-30", "shop": {}, "cout": 1, "flag": "x" * 999}
        )
    problems = refusal.value.problems
    assert problems.keys() == {"day", "shop", "cout", "flag"}
    assert "date" in problems["day"]
    assert "opened" in problems["shop"]
    assert len(problems["flag"]) < 250


def test_a_schema_cannot_pull_in_another_document(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("{}")
    with pytest.raises(InvalidInput, match="not valid"):
        check_schema(TypeSpec(name="borrowing", schema={"$ref": other.as_uri()}))
