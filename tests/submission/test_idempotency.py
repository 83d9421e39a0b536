"""Equal arguments repeat an idempotency key, however another process spelled them."""

import json
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from msgspec import Raw

from shunter import Conflict, job
from shunter.protocol.spec import Options, Submission
from shunter_jobs.services import submission


class Order(pydantic.BaseModel):
    tags: set[str]
    price: Decimal


@job
def ship(order: Order, at: datetime, stops: list[str]):
    pass


# As release 0.1.0 wrote it: a set in the order of its hashes, and a time without its zone.
FIRST = {
    "order": {"tags": ["b", "c", "a"], "price": "1.50"},
    "at": "2027-03-27T09:00:00+01:00",
    "stops": ["x", "y"],
}
AGAIN = {
    "stops": ["x", "y"],
    "at": datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Paris")),
    "order": Order(tags={"a", "b", "c"}, price=Decimal("1.5")),
}


def keyed(*arguments):
    options = Options(idempotency_key="key")
    return Submission(
        type=ship.name, arguments=list(map(Raw, arguments)), options=options, spec=ship.spec
    )


@pytest.mark.parametrize("submit", [submission.submit, submission.submit_many])
def test_equal_arguments_repeat_a_key_and_others_conflict(db, submit):
    encode = ship.signature.encode
    first = submit(keyed(json.dumps(FIRST).encode()), None)
    assert submit(keyed(encode(AGAIN)), None) == first
    for change in ({"stops": ["y", "x"]}, {"at": "2027-03-27T09:00:00"}):
        with pytest.raises(Conflict):
            submit(keyed(encode(AGAIN | change)), None)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_batch_of_another_length_conflicts(db, count):
    arguments = ship.signature.encode(AGAIN)
    submission.submit_many(keyed(arguments, arguments), None)
    with pytest.raises(Conflict):
        submission.submit_many(keyed(*[arguments] * count), None)


def test_a_set_is_written_in_one_order_whatever_its_hashes():
    words = [f"word{number}" for number in range(10, 60)]
    given = AGAIN | {"order": Order(tags=set(words), price=1), "stops": set(words)}
    written = json.loads(ship.signature.encode(given))
    assert written["order"]["tags"] == written["stops"] == words
