"""Sentry, OpenTelemetry and hooks, with the real SDKs in the submitter and in a worker."""

import json
import secrets
import subprocess
import sys
from contextlib import suppress

import pytest

import shunter
from shunter import InvalidInput, JobFailed, current, job, testing
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from shunter.protocol.traces import carrier_in
from shunter.sdk import hooks
from tests.harness import eventually
from tests.harness.collectors import Collector, attributes

GROUP = f"observed-{secrets.token_hex(4)}"
PRODUCER, CONSUMER, ERROR = 4, 5, 2  # in OTLP
SUBMITTER = """
from opentelemetry import baggage, context
from tests.workloads import observed

context.attach(baggage.set_baggage("shop", "north"))
with observed.tracer.start_as_current_span("checkout") as span:
    handle = observed.parent.options(group="{0}").submit("{0}")
print(handle.id, f"{{span.get_span_context().trace_id:032x}}", handle.result(60))
"""


@pytest.fixture(scope="module")
def collector(shared_installation):
    with Collector() as collector:
        worker = shared_installation.worker(
            "tests.workloads.observed", slots=2, group=GROUP, env=collector.env
        )
        yield collector
        worker.stop()


def spans_of(collector, trace_id, name):
    return [s for s in collector.spans if s.trace_id.hex() == trace_id and s.name == name]


def test_one_trace_runs_from_the_submitter_through_each_attempt_to_a_child(installation, collector):
    env = collector.env | {"SHUNTER_TOKEN": installation.token}
    finished = installation.python("-c", SUBMITTER.format(GROUP), env=env)
    assert finished.returncode == 0, finished.stderr
    job_id, trace_id, baggage = finished.stdout.split()
    assert baggage == "north"

    def named(name, count=1):
        eventually(lambda: len(spans_of(collector, trace_id, name)) == count, 30)
        return sorted(spans_of(collector, trace_id, name), key=lambda s: s.start_time_unix_nano)

    [checkout], [sent] = named("checkout"), named("send observed.parent")
    waits, attempts = named("wait observed.parent", 2), named("process observed.parent", 2)
    [child_sent], [child] = named("send observed.plain"), named("process observed.plain")
    assert (sent.parent_span_id, sent.kind) == (checkout.span_id, PRODUCER)
    assert attributes(sent)["messaging.message.id"] == job_id
    assert {each.parent_span_id for each in waits + attempts} == {sent.span_id}
    assert waits[1].end_time_unix_nano - waits[1].start_time_unix_nano >= 0.25e9
    assert (attempts[0].kind, attempts[0].status.code) == (CONSUMER, 0)
    assert attributes(attempts[1]) == {
        "messaging.system": "shunter",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "observed.parent",
        "messaging.message.id": job_id,
        "shunter.attempt": 2,
        "shunter.outcome": "succeeded",
    }
    assert child_sent.parent_span_id == attempts[1].span_id
    assert child.parent_span_id == child_sent.span_id
    assert named("check")[0].parent_span_id == child.span_id
    assert not [each for each in collector.events if each["tags"]["shunter.job_id"] == job_id]


@pytest.mark.parametrize("kind", ["plain", "threaded", "task", "chunked"])
def test_each_job_has_its_own_span_event_and_hook(installation, collector, kind):
    name, trace_id, numbers = f"observed.{kind}", secrets.token_hex(16), [1, -1, 2, -2, 3, 4]
    body = {"type": name, "args": [{"number": n} for n in numbers], "options": {"group": GROUP}}
    header = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}
    batch = shunter.get_batch(installation.client.create("batches", body, header))
    results = batch.results(60, return_exceptions=True)
    ids = [str(each["id"]) for each in installation.client.results(batch.id)]
    failed = {ids[1]: "-1", ids[3]: "-2"}

    for job_id, result in zip(ids, results, strict=True):
        if job_id not in failed:
            assert result.split()[0] == name
            assert result.split()[1] in (ids if kind == "chunked" else [job_id])
    assert "the hook saw KeyError" in shunter.get(ids[3]).logs()

    eventually(lambda: len(spans_of(collector, trace_id, f"process {name}")) >= len(ids), 30)
    spans = spans_of(collector, trace_id, f"process {name}")
    assert sorted((attributes(s)["messaging.message.id"], s.status.code) for s in spans) == sorted(
        (job_id, ERROR if job_id in failed else 0) for job_id in ids
    )
    assert {attributes(s).get("error.type") for s in spans} == {None, "KeyError"}

    def events():
        return [each for each in collector.events if each["tags"]["shunter.type"] == name]

    eventually(lambda: len(events()) >= 2, 30)
    assert len(events()) == 2
    for event in events():
        tags, [exception] = event["tags"], event["exception"]["values"]
        number = failed.pop(tags["shunter.job_id"])
        assert (exception["type"], exception["value"]) == ("KeyError", number)
        assert (tags["shunter.attempt"], event["transaction"]) == ("1", name)
        assert {tag for tag in tags if tag.startswith("number")} <= {f"number-{number}"}


def test_a_durable_job_has_a_span_for_each_step_and_wake_and_none_for_a_replay(
    installation, collector
):
    trace_id = secrets.token_hex(16)
    body = {"type": "observed.durable", "args": {"group": GROUP}, "options": {"group": GROUP}}
    header = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}
    handle = shunter.get(installation.client.create("jobs", body, header))
    handle.result(30)

    def named(name):
        return spans_of(collector, trace_id, name)

    def outcomes():
        return {attributes(each)["shunter.outcome"] for each in named("process observed.durable")}

    eventually(lambda: "succeeded" in outcomes() and named("process observed.plain"), 30)
    attempts = [each["number"] for each in handle.info()["attempts"]]
    eventually(lambda: len(named("wait observed.durable")) == len(attempts) > 1, 30)
    waits = [attributes(each)["shunter.attempt"] for each in named("wait observed.durable")]
    assert sorted(waits) == attempts
    [step], [_], [_] = named("step _check"), named("step float"), named("send observed.plain")
    assert step.parent_span_id in {each.span_id for each in named("process observed.durable")}
    assert step.span_id in {each.parent_span_id for each in named("check")}
    assert {each.status.code for each in named("process observed.durable")} == {0}


def test_a_worker_that_stops_sends_what_it_still_holds(installation, group):
    with Collector() as collector:
        env = collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
        worker = installation.worker("tests.workloads.observed", group=group, env=env)
        shunter.submit("observed.plain", {"number": -1}, group=group).wait(30)
        worker.stop()
        assert len(collector.events) == 1
        assert {span.name for span in collector.spans} == {"process observed.plain", "check"}


def test_a_job_knows_its_owner(installation, collector):
    token = installation.token_for(name := f"ada-{secrets.token_hex(3)}", staff=True)
    with using(HttpBackend(installation.url, token)):
        handle = shunter.submit("observed.plain", {"number": 1}, group=GROUP)
        assert handle.result(60) == f"observed.plain {handle.id} {name}"


def test_a_malformed_header_is_dropped():
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    for bad in ("", "x", parent.replace("a", "0"), parent + "\0", "ff" + parent[2:]):
        assert carrier_in({"traceparent": bad}) is None
    given = {"traceparent": parent, "tracestate": "a=1", "baggage": "b=" + "1" * 9_000}
    assert carrier_in(given) == {"traceparent": parent, "tracestate": "a=1"}


def test_nothing_is_imported_for_tracing_that_is_off():
    code = """
import json, sys
from shunter import job, testing
testing.run(job(name="one")(lambda: 1))
print(json.dumps([name for name in sys.modules if name.startswith(("opentelemetry", "sentry"))]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == []


def test_hooks_nest_in_order_and_can_change_the_outcome(monkeypatch):
    monkeypatch.setattr(hooks, "registered", [])
    calls = []

    @shunter.around
    def outer():
        calls.append(("outer", current.type, current.owner))
        try:
            yield
        except KeyError:
            calls.append("hidden")

    @shunter.around
    def inner():
        calls.append("inner")
        try:
            yield
        except ZeroDivisionError:
            raise shunter.Fail("no zeros") from None

    @job(name="look-up", retries=3)
    async def look_up(key: int) -> int | None:
        return {1: 5}[1 // key]

    assert testing.run(look_up, 2) is None
    assert calls == [("outer", "look-up", None), "inner", "hidden"]
    assert testing.run(look_up, 1) == 5
    with pytest.raises(JobFailed, match="no zeros"):
        testing.run(look_up, 0)
    assert calls.count("inner") == 3


def test_a_hook_cannot_turn_a_wait_into_a_success(monkeypatch):
    monkeypatch.setattr(hooks, "registered", [])

    @shunter.around
    def careless():
        with suppress(BaseException):
            yield

    @job(durable=True)
    def nap() -> str:
        current.sleep("1h")
        return "awake"

    assert testing.run(nap) == "awake"


def test_a_hook_must_be_a_generator_without_arguments():
    async def on_a_loop():
        yield

    def with_argument(job):
        yield

    for hook in (print, on_a_loop, with_argument):
        with pytest.raises(InvalidInput, match=r"shunter\.around"):
            shunter.around(hook)
