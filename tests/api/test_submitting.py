import msgspec
import pytest

from shunter_jobs.models import Account, Batch, Job
from tests.workloads.everyday import invert

ADD = {"type": "everyday.add", "args": {"a": 1}}


def echo(value):
    return b'{"type": "everyday.echo", "args": {"value": %s}}' % value


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"type": "everyday.ad"}, 400, "Did you mean 'everyday.add'"),
        ({"type": "everyday.invoice"}, 400, "Unknown job type"),
        ({"type": "a\0b"}, 400, "printable"),
        ({**ADD, "args": {}}, 400, "required"),
        ({**ADD, "args": {"a": "1"}}, 400, "integer"),
        ({**ADD, "args": [1]}, 400, "JSON object"),
        ({**ADD, "priority": 9}, 400, "unknown field `priority`"),
        ({**ADD, "options": {"priority": 11}}, 400, "from 1 to 10"),
        ({**ADD, "options": {"estimate": -1}}, 400, "negative"),
        ({**ADD, "options": {"deadline": "whenever"}}, 400, "not a date or time"),
        ({**ADD, "options": {"urgent": True}}, 403, "urgent"),
        (b"", 411, "Content-Length"),
        (b"type=everyday.add", 400, "not the JSON"),
        (echo(b"NaN"), 400, "not the JSON"),
        (echo(b"1e999"), 400, "out of range"),
        (echo(b'"\\ud800 "'), 400, "JSON"),
        (echo(b'"\xff"'), 400, "utf-8"),
        (echo(b"[" * 70 + b"]" * 70), 400, "64 levels"),
        (echo(b"[" * 100_000 + b"]" * 100_000), 400, "64 levels"),
        (echo(b'"%s"' % (b"x" * 2**21)), 400, "limit"),
        (echo(b'"%s"' % (b"x" * 2**23)), 413, "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_stores_nothing(user, body, status, cause):
    assert cause in user("POST", "jobs", body, status)["message"]
    assert not Job.objects.exists()


def test_each_argument_at_fault_has_its_own_message(user):
    error = user("POST", "jobs", {**ADD, "args": {"b": None, "c": 1}}, 400)
    assert (error["code"], error["fields"].keys()) == ("invalid_input", {"a", "b", "c"})


def test_one_bad_item_is_pointed_out_and_keeps_the_whole_batch_out(user):
    body = {**ADD, "args": [{"a": 1}] * 6_000 + [{"a": "one"}]}
    assert "Item 6000" in user("POST", "batches", body, 400)["message"]
    assert not Job.objects.exists()
    assert not Batch.objects.exists()


def test_a_time_without_a_zone_is_in_the_users_zone(user):
    Account.objects.create(user=user.user, time_zone="Asia/Tokyo")
    job_id = user.submit(deadline="2099-01-31 09:00")
    assert user("GET", f"jobs/{job_id}")["deadline"] == "2099-01-31T00:00:00+00:00"


def test_only_staff_can_describe_a_type_that_no_worker_has_announced(user, staff):
    body = {"type": invert.name, "args": {"number": 1}, "spec": msgspec.to_builtins(invert.spec)}
    assert "Unknown job type" in user("POST", "jobs", body, 400)["message"]
    assert staff("POST", "jobs", body)["id"]
    for flaw in (
        {"schema": {"type": 7}},
        {"defaults": {"priority": 99}},
        {"name": None},
        {"schema": {"properties": {"number": True}}},
    ):
        staff("POST", "jobs", {**body, "spec": body["spec"] | flaw}, 400)


def test_a_mistyped_dry_run_submits_nothing(user):
    error = user("POST", "uploads?type=everyday.add&dry-run=true", b"a\n1\n", status=400)
    assert "Did you mean 'dry_run'" in error["message"]
    assert user("GET", "jobs")["items"] == []


def test_an_offset_that_no_zone_has_is_refused(user):
    user.submit(deadline="2099-01-01T09:00+15:59")
    body = {"type": "everyday.echo", "options": {"deadline": "2099-01-01T09:00+16:00"}}
    assert "offset" in user("POST", "jobs", body, 400)["fields"]["deadline"]
    assert "offset" in user("GET", "jobs?since=2027-01-01T09:00-23:00", status=400)["message"]
