"""The real dispatcher, stepped by hand, and a worker that says what the test has it say."""

import itertools
from datetime import timedelta

import msgspec
import psycopg
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from msgspec import Raw

from shunter.protocol.retry_policy import LOSSES
from shunter.protocol.saving import Act, Entry, Kind, Response, SaveCheckpoint, Sync
from shunter.protocol.spec import Child
from shunter.protocol.states import Outcome
from shunter.protocol.wire import Call, End, Hello, Report, Resources, Saved, Status
from shunter.worker.protocol import ProtocolState
from shunter_jobs.dispatcher.loop import Inbox
from shunter_jobs.maintenance.retention import Pruner
from shunter_jobs.models import Batch, Checkpoint, Config, Event, Job, Step
from shunter_jobs.services import control, events, submission
from shunter_jobs.store import changes, job_rows, sql
from shunter_jobs.store.lease import Deposed
from tests.dispatcher.inline import lead
from tests.dispatcher.stepping import SPEC, jobs

pytestmark = pytest.mark.django_db

DURABLE = msgspec.structs.replace(SPEC, durable=True)


class Pair:
    def __init__(self):
        self.now = sql.now().timestamp()
        capacity = Resources(1, 2**32)
        hello = Hello(name="w", host="", release="", slots=1, capacity=capacity, types=[DURABLE])
        self.protocol = ProtocolState("w", "default", hello)
        self.grant, self.numbers, self.offers = None, itertools.count(1), []
        self.take_over()

    def take_over(self):
        self.loop = lead(lambda: self.now, self)
        self.offers = []

    def locate(self, *_):
        pass

    def probe(self, sent_at):
        pass

    def offer(self, offers):
        self.offers += offers

    def reply(self, group, worker, reply):
        said = self.protocol.receive(reply)
        self.grant = said.grants[0] if said.grants else self.grant
        for taker, answers in said.answers.items():
            taker(answers)

    def step(self, times=4):
        for _ in range(times):
            self.now += 0.3
            changes.release_deferred()
            update = self.protocol.next_update(self.now, Status(listening=True))
            self.loop.step(Inbox([update] if update else [], hinted=True))

    def start(self):
        self.grant = None
        for _ in range(40):
            if self.offers:
                self.protocol.claim(self.offers.pop().run.id)
            self.step(1)
            if self.grant:
                return self.grant.work[0]
        pytest.fail("Nothing was granted.")

    def ask(self, work, request):
        return msgspec.json.decode(self.call(work, request)[0].body, type=Response)

    def call(self, work, request):
        """The list gets the answer, whenever that comes."""
        answers = []
        body = Raw(request if isinstance(request, bytes) else msgspec.json.encode(request))
        self.protocol.call(Call(work.job, work.attempt, next(self.numbers), body), answers.extend)
        self.step(3)
        return answers

    def end(self, outcome, seconds=0.01, **saved):
        end = End(self.grant.work[0].job, outcome, 0, seconds)
        end.saved = Saved(**saved) if saved else None
        self.protocol.report(Report(self.grant.id, [end]))
        self.step(2)


@pytest.fixture
def pair():
    return Pair()


@pytest.fixture
def job():
    return Job.objects.filter(id=submission.submit(jobs(), None))


def waiting(key, kind, name="", **more):
    return Sync([Entry(key, kind, name, open=True, **more)])


def test_a_stale_attempt_overwrites_nothing(pair, job):
    first = pair.start()
    pair.ask(first, SaveCheckpoint(2, Raw(b"2")))
    pair.ask(first, SaveCheckpoint(1, Raw(b"1")))  # overtaken on the way
    pair.end(Outcome.LOST)
    pair.start()
    assert pair.ask(first, SaveCheckpoint(3, Raw(b"3"))).refusal
    assert pair.ask(first, Sync([Entry("1", Kind.STEP, "late")])).refusal
    assert pair.ask(first, Act(Entry("1", Kind.SUBMIT, "late"), Child(jobs(), False))).refusal
    assert (Checkpoint.objects.get().value, Step.objects.count(), Job.objects.count()) == (2, 0, 1)


@pytest.mark.parametrize(("further", "state"), [(True, "queued"), (False, "failed")])
def test_only_losses_without_progress_are_bounded(pair, job, further, state):
    for number in range(LOSSES + 1):
        pair.ask(pair.start(), SaveCheckpoint(1, Raw(b"%d" % (number * further))))
        pair.end(Outcome.LOST)
    assert job.get().state == state


def test_the_whole_time_is_learned_and_what_remains_is_expected(pair, job):
    pair.start()
    pair.end(Outcome.HANDED_BACK, 80, checkpoint="1")
    pair.start()
    pair.end(Outcome.SUCCEEDED, 20)
    submission.submit(jobs(), None)

    def expected():
        pair.start()
        return sql.value("SELECT expected_seconds FROM shunter_grant")

    assert expected() == pytest.approx(100, rel=0.05)
    pair.end(Outcome.HANDED_BACK, 70, checkpoint="1")
    assert expected() == pytest.approx(30, rel=0.2)


def test_a_repeated_submission_makes_one_child_also_after_a_takeover(pair, job):
    work, act = pair.start(), Act(Entry("1", Kind.SUBMIT, SPEC.name), Child(jobs(), False))
    [first] = pair.ask(work, act).entries
    pair.take_over()
    [second] = pair.ask(work, act).entries
    assert first.job == second.job == Job.objects.get(parent=work.job).pk


def test_a_deposed_leader_stores_no_step(pair, job):
    work, old = pair.start(), pair.loop
    pair.take_over()
    body = Raw(msgspec.json.encode(Sync([Entry("1", Kind.STEP, "late")])))
    pair.protocol.call(Call(work.job, work.attempt, 1, body), print)
    with pytest.raises(Deposed):
        old.step(Inbox([pair.protocol.next_update(pair.now, Status(listening=True))]))
    assert not Step.objects.exists()


def test_an_event_between_the_last_look_and_the_report_wakes_the_job(pair, job):
    work = pair.start()
    pair.ask(work, waiting("1", Kind.EVENT, "go"))
    cursor = pair.ask(work, Sync(after=0)).cursor
    events.send(work.job, "go", 7, None)
    pair.step()
    pair.end(Outcome.WAITING, cursor=cursor)
    [entry] = pair.ask(pair.start(), Sync(after=cursor)).entries
    assert bytes(entry.value) == b"7"


@pytest.mark.django_db(transaction=True)
def test_the_loop_touches_no_progress_that_another_transaction_is_storing(pair, job):
    work = pair.start()
    pair.ask(work, SaveCheckpoint(1, Raw(b"1")))
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("SELECT FROM shunter_job, shunter_checkpoint FOR NO KEY UPDATE")
        answers = [pair.call(work, each) for each in (SaveCheckpoint(2, Raw(b"2")), Sync(after=0))]
        pair.end(Outcome.HANDED_BACK, checkpoint="3", serial=3)
        assert answers == [[], []]
    pair.step()
    assert all(answers)
    assert (Checkpoint.objects.get().value, job.get().state) == (3, "queued")


def test_an_event_that_is_too_late_is_kept_for_the_next_wait(pair, job):
    work = pair.start()
    pair.ask(work, waiting("1", Kind.EVENT, "go", seconds=0))
    events.send(work.job, "go", 7, None)
    pair.ask(work, waiting("2", Kind.EVENT, "go"))
    entries = pair.ask(work, Sync(after=0)).entries
    assert [(each.error, bytes(each.value)) for each in entries] == [
        ("It timed out.", b"null"),
        ("", b"7"),
    ]


def test_sleeping_jobs_are_unknown_to_the_loop_until_they_are_due(pair, job):
    work = pair.start()
    pair.ask(work, waiting("1", Kind.SLEEP, seconds=3600))
    pair.end(Outcome.WAITING, cursor=pair.ask(work, Sync(after=0)).cursor)
    events.send(work.job, "unrelated", None, None)
    pair.step()
    assert (job.get().state, job.get().start_at) == ("new", Step.objects.get().until)
    with CaptureQueriesContext(connection) as queries:
        pair.step()
    assert not any("shunter_step" in query["sql"] for query in queries)
    due = sql.now()
    job.update(start_at=due, ready_at=due - timedelta(days=3))
    Step.objects.update(until=due)
    assert job_rows.read([work.job])[0].ready_at == pytest.approx(due.timestamp(), abs=1)
    assert pair.start().attempt == 2


def test_a_parked_job_learns_that_it_was_started_over(pair, job):
    work = pair.start()
    pair.ask(work, waiting("1", Kind.EVENT, "go"))
    cursor = pair.ask(work, Sync(after=0)).cursor
    pair.end(Outcome.WAITING, cursor=cursor)
    control.cancel(job, None)
    control.retry(job, None, start_over=True)
    assert pair.ask(pair.start(), Sync(after=cursor)).restarted


@pytest.mark.parametrize(
    "request_",
    [
        b'"text"',
        b'{"type": "Sync", "after": 99999999999999999999}',
        Sync([Entry("\0", Kind.STEP, "")]),
        Sync([Entry("1", Kind.SUBMIT, "", job=1)]),
        Act(Entry("1", Kind.STEP, "", job=1)),
        SaveCheckpoint(1, Raw(b'"%b"' % (b"x" * 2**20))),
    ],
    ids=range(6),
)
def test_a_malformed_request_is_refused(pair, job, request_):
    assert pair.ask(pair.start(), request_).refusal
    assert Step.objects.count() == Checkpoint.objects.count() == 0


def test_a_job_reaches_only_what_it_submitted(pair, job):
    work = pair.start()
    other = submission.submit(jobs(), None)
    assert pair.ask(work, Act(Entry("1", Kind.CANCEL, "", job=other))).entries[0].error
    control.cancel(Job.objects.filter(id=other), None)
    pair.ask(work, waiting("1", Kind.JOB, job=other))
    assert pair.ask(work, Sync(after=0)).entries[0].open


def test_retention_keeps_a_sleeping_jobs_children_and_takes_everything_at_last(pair, job):
    older = submission.submit(jobs(idempotency_key="once", start_at=900.0), None)
    work = pair.start()
    for key, child in ("1", jobs(start_at=900.0)), ("2", jobs(idempotency_key="once")):
        pair.ask(work, Act(Entry(key, Kind.SUBMIT, SPEC.name), Child(child, False)))
    pair.ask(work, waiting("3", Kind.SLEEP, seconds=3600))
    pair.end(Outcome.WAITING, cursor=pair.ask(work, Sync(after=0)).cursor)
    events.send(work.job, "spare", None, None)
    control.cancel(Job.objects.exclude(id=work.job), None)
    Config.objects.update_or_create(pk=1, defaults={"retention_days": 0})
    Pruner().prune()
    assert Job.objects.count() == 3
    assert Job.objects.filter(id=older).exists()
    control.cancel(job, None)
    Pruner().prune()
    assert Job.objects.count() == Step.objects.count() == Event.objects.count() == 0


def test_retention_keeps_the_tree_and_batch_of_a_job_that_a_durable_one_was_given(pair, job):
    later, work = {"unique": "key", "start_at": 900.0}, pair.start()
    batch = submission.submit_many(jobs(**later), None)
    child = submission.submit(jobs(start_at=900.0), None)
    root = submission.submit(jobs(start_at=900.0), None)
    Job.objects.filter(id=child).update(parent=batch.jobs.get())
    batch.jobs.update(parent=root)
    pair.ask(work, Act(Entry("1", Kind.SUBMIT, SPEC.name), Child(jobs(**later), False)))
    control.cancel(Job.objects.exclude(id=work.job), None)
    pair.step()
    Config.objects.update_or_create(pk=1, defaults={"retention_days": 0})
    Pruner().prune()
    assert (Job.objects.count(), Batch.objects.count()) == (4, 1)
