"""The real dispatcher and the workers' real bookkeeping, over a network that does its worst."""

import random
from collections import Counter
from itertools import count

import msgspec
import psycopg
import pytest
from django.db import connection, transaction

from shunter.protocol.spec import Child, Options, Ref, Submission, TypeSpec
from shunter.protocol.states import MOVES, IllegalMove, Outcome, State
from shunter.protocol.wire import (
    PROTOCOL,
    End,
    Hello,
    PageRequest,
    Reply,
    Report,
    Resources,
    Status,
    Update,
)
from shunter.worker.protocol import ProtocolState
from shunter_jobs.dispatcher.loop import Inbox
from shunter_jobs.models import Alert, Attempt, Config, Grant, Job, Watch
from shunter_jobs.services import control, submission
from shunter_jobs.store import sql
from shunter_jobs.store.lease import Deposed
from tests.dispatcher.inline import TIMING, lead

SPEC = TypeSpec(name="tiny", schema={})
SLOTS = 2


class StandIn:
    """A worker whose jobs end when the test says so."""

    def __init__(self, name):
        capacity = Resources(SLOTS, 2**32)
        hello = Hello(name=name, host="", release="", slots=SLOTS, capacity=capacity, types=[SPEC])
        self.protocol = ProtocolState(name, "default", hello)
        self.taken = set()
        self.work = {}
        self.ends = {}

    def on_offer(self, offer):
        if not self.protocol.is_new(offer):
            return
        if len(self.taken) < SLOTS:
            self.taken.add(offer)
            self.protocol.claim(offer)
        else:
            self.protocol.decline(offer)

    def on_reply(self, reply):
        events = self.protocol.receive(reply)
        self.taken -= set(events.refusals)
        for grant in events.grants:
            self.work[grant.id], self.ends[grant.id] = grant.work, []
        return events

    def end(self, grant, outcome, split=False):
        """Gives the work that ran. With `split`, a pack's second member runs long."""
        work, ends = self.work.pop(grant), self.ends.pop(grant)
        split = split and len(work) > 1
        ran = work if outcome is Outcome.SUCCEEDED and not split else work[:1]
        ends = ends + [
            End(each.job, outcome, 0, 1e-3, result=msgspec.Raw(b"%d" % each.attempt), retry_after=0)
            for each in ran
        ]
        if split:
            self.work[grant], self.ends[grant] = work[1:2], ends
        else:
            self.taken.remove(grant)
        self.protocol.report(Report(grant, ends, work[1].job if split else None))
        return ran


class Network:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = sql.now().timestamp()
        self.names = (f"worker{number}" for number in count())
        self.workers = {name: StandIn(name) for name in (next(self.names), next(self.names))}
        self.flight = []
        self.ran = Counter()
        self.granted = set()
        self.never = set()
        self.loop = self.lead()
        self.submit(3)
        self.run_without_faults(rounds=6)

    def lead(self):
        return lead(lambda: self.now, self)

    # The dispatcher's transport.

    def locate(self, group, worker, status):
        pass

    def offer(self, offers):
        shared = offers[0].shared and len(offers) == 1
        ids = [offer.run.id for offer in offers]
        self.flight.append((None if shared else offers[0].run.worker.id, ids))

    def reply(self, group, worker, reply):
        self.flight.append((worker, reply))

    def probe(self, sent_at):
        self.flight.append((None, sent_at))

    def deliver(self, message):
        name, body = message
        if isinstance(body, Update):
            self.loop.step(Inbox(updates=[body]))
        elif isinstance(body, float):
            self.loop.step(Inbox(probes=[body]))
        elif worker := self.workers.get(name or self.random.choice(sorted(self.workers))):
            if isinstance(body, Reply):
                events = worker.on_reply(body)
                self.granted |= {work.job for grant in events.grants for work in grant.work}
                for stop in events.stops:
                    if stop.grant in worker.work and stop.job in (
                        None,
                        worker.work[stop.grant][0].job,
                    ):
                        self.end(worker, stop.grant, stop.outcome)
            else:
                for offer in body:
                    worker.on_offer(offer)
            self.speak(worker)

    def speak(self, worker):
        if update := worker.protocol.next_update(self.now, Status(listening=True)):
            self.flight.append((None, update))

    def end(self, worker, grant, outcome, split=False):
        self.ran.update((work.job, work.attempt) for work in worker.end(grant, outcome, split))

    def take_a_pack(self):
        """Have a pack granted, and take it from its worker for the test to report."""
        self.submit(40)
        while not any(worker.work for worker in self.workers.values()):
            self.deliver(self.flight.pop(0))
        worker = next(worker for worker in self.workers.values() if worker.work)
        grant, pack = worker.work.popitem()
        worker.taken.remove(grant)
        return worker, grant, pack

    def run_without_faults(self, rounds, seconds=0.0):
        for _ in range(rounds):
            self.wait(seconds)
            flight, self.flight = self.flight, []
            for message in flight:
                self.deliver(message)
            for worker in self.workers.values():
                for grant in list(worker.work):
                    self.end(worker, grant, Outcome.SUCCEEDED)

    def run_with_faults(self, steps):
        weights = {
            self.carry: 150,
            self.finish: 30,
            lambda: self.wait(self.random.choice([0.1, 0.6])): 20,
            lambda: self.submit(self.random.randint(1, 12), once=self.random.random() < 0.3): 6,
            self.cancel: 4,
            self.take_over: 1,
            self.lose_a_worker: 0.3,
        }
        for event in self.random.choices(list(weights), list(weights.values()), k=steps):
            event()

    def submit(self, jobs, once=False):
        arguments, options = [msgspec.Raw(b"{}")] * jobs, Options(rerun_if_lost=not once)
        jobs = Submission(type=SPEC.name, arguments=arguments, options=options, spec=SPEC)
        (submission.submit if len(arguments) == 1 else submission.submit_many)(jobs, None)
        self.loop.step(Inbox(hinted=True))

    def cancel(self):
        if unfinished := list(Job.objects.filter(finished_at=None).order_by("id")):
            job = self.random.choice(unfinished).pk
            if job not in self.granted and not Grant.objects.filter(job_ids__contains=[job]):
                self.never |= set() if Attempt.objects.filter(job=job) else {job}
            control.cancel(Job.objects.filter(id=job), None)

    def carry(self):
        if self.flight:
            message = self.flight.pop(self.random.randrange(len(self.flight)))
            [fate] = self.random.choices(["deliver", "repeat", "drop"], [5, 2, 1])
            if fate == "repeat":
                self.flight.append(message)
            if fate != "drop":
                self.deliver(message)

    def finish(self):
        running = [(worker, grant) for worker in self.workers.values() for grant in worker.work]
        if running:
            worker, grant = self.random.choice(running)
            outcome = self.random.choice([*[Outcome.SUCCEEDED] * 3, Outcome.RETRY, Outcome.CRASHED])
            self.end(worker, grant, outcome, split=self.random.random() < 0.4)
            self.speak(worker)

    def wait(self, seconds):
        self.now += seconds
        self.loop.step(Inbox())
        for worker in self.workers.values():
            self.speak(worker)

    def give_up(self, name):
        """Cut a worker off for longer than the grace, and return it."""
        absent = self.workers.pop(name)
        [present] = self.workers.values()
        for _ in range(6):
            self.now += TIMING.longest_gap - 0.5
            self.speak(present)
            self.loop.step(Inbox(updates=[self.flight.pop()[1]], probes=[self.now]))
        return absent

    def lose_a_worker(self):
        """It comes back, or another takes its place."""
        name = self.random.choice(sorted(self.workers))
        absent = self.give_up(name)
        if self.random.random() < 0.5:
            name = next(self.names)
            absent = StandIn(name)
        self.workers[name] = absent

    def take_over(self):
        deposed, self.loop = self.loop, self.lead()
        with pytest.raises(Deposed):
            deposed.step(Inbox(hinted=True))

    def finish_and_check(self):
        for _ in range(60):
            self.run_without_faults(rounds=4, seconds=0.5)
            if not Job.objects.filter(finished_at=None).exists():
                break
        assert max(self.ran.values()) == 1
        assert not self.granted & self.never
        assert not Job.objects.filter(finished_at=None)
        assert not Grant.objects.all()
        assert set(self.ran) <= set(Attempt.objects.values_list("job", "number"))
        for job in Job.objects.all():
            if job.state == State.SUCCEEDED:
                assert job.result == job.attempts_ended
            if job.options.rerun_if_lost is False:
                assert job.attempts.exclude(outcome=Outcome.RETRY).count() <= 1


def refuse_illegal_moves():
    legal = [f"{source} {target}" for source in MOVES for target in (source, *MOVES[source])]
    sql.run(
        """
        CREATE FUNCTION pg_temp.refuse() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE 'illegal move from %% to %%', OLD.state, NEW.state; END $$;
        CREATE TRIGGER legal_moves BEFORE UPDATE ON shunter_job FOR EACH ROW
            WHEN (OLD.state || ' ' || NEW.state <> ALL(%(legal)s)) EXECUTE FUNCTION pg_temp.refuse()
        """,
        legal=legal,
    )


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(8))
def test_lost_late_and_repeated_messages_harm_no_job(seed):
    refuse_illegal_moves()
    network = Network(seed)
    network.run_with_faults(steps=500)
    network.finish_and_check()


@pytest.mark.django_db
@pytest.mark.parametrize(
    "flaw",
    [
        {"error": "a\0b", "peak_memory": 10**30, "retry_after": 1e300},
        {"result": msgspec.Raw(b'"\xff"')},
    ],
)
def test_a_report_that_postgres_would_refuse_fails_only_the_job_at_fault(flaw):
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    worker, grant, pack = network.take_a_pack()
    ends = [End(work.job, Outcome.SUCCEEDED, 0, 1e-3, result=msgspec.Raw(b"1")) for work in pack]
    outcome = Outcome.FAILED if "error" in flaw else Outcome.SUCCEEDED
    ends[1] = End(ends[1].job, outcome, 0, 1e-3, **flaw)
    worker.protocol.report(Report(grant, ends))
    network.finish_and_check()
    [failed] = Job.objects.exclude(state=State.SUCCEEDED)
    assert failed.pk == ends[1].job
    assert failed.error.startswith(
        "a\N{REPLACEMENT CHARACTER}b" if "error" in flaw else "Could not"
    )


@pytest.mark.django_db
def test_one_workers_tiny_jobs_that_may_not_be_packed_share_a_task():
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    network.run_without_faults(rounds=2, seconds=1)
    network.flight.clear()
    network.submit(40, once=True)
    tasks = [(worker, len(body)) for worker, body in network.flight if isinstance(body, list)]
    assert sorted(tasks) == [(name, SLOTS) for name in network.workers]
    network.finish_and_check()


@pytest.mark.django_db
def test_a_grant_that_is_sent_again_says_how_old_it_is():
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    network.flight.clear()
    network.submit(1)
    network.deliver(network.flight.pop())
    claim = network.flight.pop()
    ages = []
    for _ in range(2):
        network.deliver(claim)
        ages += [grant.age for grant in network.flight.pop()[1].grants]
        network.now += 3
    assert ages == [0, pytest.approx(3)]


@pytest.mark.django_db
@pytest.mark.parametrize("word", ["claims", "declines"])
def test_another_groups_worker_cannot_touch_an_open_offer(word):
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    network.flight.clear()
    network.submit(1)
    [(_, [offer])] = offers = network.flight[:]
    hello = Hello(name="x", host="", release="", slots=1, capacity=Resources(1, 2**32), types=[])
    for worker in ("stranger", *network.workers):  # under its own id, and under a borrowed one
        said = {"hello": hello, "status": Status(listening=True), word: [offer]}
        network.deliver(
            (None, Update(worker=worker, group="other", number=99, protocol=PROTOCOL, **said))
        )
    network.wait(0)
    assert not Grant.objects.exists()
    network.flight = offers
    network.deliver(network.flight.pop())
    network.deliver(network.flight.pop())
    assert Grant.objects.get().pk == offer


def start_one(network, once=False):
    """Returns the job, the name of its worker, and its grant."""
    network.run_without_faults(rounds=6, seconds=1)
    network.submit(1, once=once)
    while not Grant.objects.exists() or network.flight:
        network.deliver(network.flight.pop(0))
    grant = Grant.objects.get()
    return Job.objects.get(id=grant.job_ids[0]), grant.worker_id, grant.pk


def after(job):
    options = Options(after=(Ref("job", job.pk),))
    return Submission(type=SPEC.name, arguments=[msgspec.Raw(b"{}")], options=options, spec=SPEC)


@pytest.mark.django_db
@pytest.mark.parametrize(("once", "meanwhile"), [(False, "queued"), (True, "failed")])
def test_a_late_success_is_kept_with_all_that_follows_from_it(once, meanwhile):
    network = Network(seed=0)
    job, name, grant = start_one(network, once)
    dependant = submission.submit(after(job), None)
    frozen = network.give_up(name)
    network.wait(0.3)
    assert Job.objects.get(id=job.pk).state == meanwhile

    network.flight.clear()
    network.workers = {name: frozen}
    end = End(job.pk, Outcome.SUCCEEDED, 0, 1, result=msgspec.Raw(b"1"))
    end.children = [Child(after(job), batch=False)]
    frozen.work.clear()
    frozen.taken.clear()
    frozen.protocol.report(Report(grant, [end]))
    network.finish_and_check()
    assert list(job.attempts.values_list("number", "outcome")) == [(1, "succeeded")]
    assert Job.objects.get(id=dependant).state == job.children.get().state == "succeeded"


@pytest.mark.django_db
def test_whoever_heard_of_a_loss_also_hears_of_the_late_success(admin_user):
    network = Network(seed=0)
    job, name, grant = start_one(network, once=True)
    frozen = network.give_up(name)
    # As it is once the notice of its failure has gone out.
    Job.objects.filter(id=job.pk).update(owner=admin_user, other_options={"notify": True})
    network.workers[name] = frozen
    network.end(frozen, grant, Outcome.SUCCEEDED)
    network.run_without_faults(rounds=8, seconds=1)
    watch = Watch.objects.get()
    assert (watch.job, watch.job.state, watch.owner) == (job, "succeeded", admin_user)


@pytest.mark.django_db
@pytest.mark.parametrize("meanwhile", ["replaced", "cancelled"])
def test_a_late_success_changes_nothing_once_the_job_has_moved_on(meanwhile):
    network = Network(seed=0)
    job, name, grant = start_one(network)
    frozen = network.give_up(name)
    if meanwhile == "cancelled":
        control.cancel(Job.objects.filter(id=job.pk), None)
    network.finish_and_check()
    before = list(job.attempts.values_list("number", "outcome"))
    network.workers[name] = frozen
    network.end(frozen, grant, Outcome.SUCCEEDED)
    network.run_without_faults(rounds=8, seconds=1)
    assert frozen.protocol.settled
    assert list(job.attempts.values_list("number", "outcome")) == before
    assert (1, "lost") in before


@pytest.mark.django_db
def test_a_packs_late_success_is_kept_also_after_its_early_report():
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    worker, grant, pack = network.take_a_pack()
    network.give_up(worker.protocol.worker)
    ends = [End(work.job, Outcome.SUCCEEDED, 0, 1e-3, result=msgspec.Raw(b"1")) for work in pack]
    worker.on_reply(Reply(epoch=network.loop._lease.epoch, heartbeat=2, known=False))
    for report in Report(grant, ends[:1], running=ends[1].job), Report(grant, ends[:2]):
        worker.protocol.report(report)
        network.speak(worker)
        network.deliver(network.flight.pop())
        network.wait(0)
    assert [Job.objects.get(id=end.job).state for end in ends[:2]] == ["succeeded"] * 2


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("ended", "outcomes"), [(True, ["lost", "succeeded"]), (False, ["succeeded"])]
)
def test_a_job_whose_confirmed_outcome_went_missing_in_a_failover_runs_again(ended, outcomes):
    network = Network(seed=0)
    job, name, grant = start_one(network)
    worker = network.workers[name]
    if ended:
        with transaction.atomic():  # as on a standby that lacks the last commits
            network.end(worker, grant, Outcome.SUCCEEDED)
            network.run_without_faults(rounds=2)
            transaction.set_rollback(True)
        assert worker.protocol.settled
    network.loop = network.lead()
    for _ in range(15):
        network.wait(TIMING.heartbeat)
        while network.flight:
            network.deliver(network.flight.pop(0))
    network.finish_and_check()
    assert list(job.attempts.order_by("number").values_list("outcome", flat=True)) == outcomes


@pytest.mark.django_db(transaction=True)
def test_a_locked_job_gives_up_its_slot_and_has_its_outcome_recorded_later():
    network = Network(seed=0)
    job, name, grant = start_one(network)
    with psycopg.connect(**connection.get_connection_params()) as user:
        user.execute("SELECT FROM shunter_job WHERE id = %s FOR UPDATE", [job.pk])
        network.end(network.workers[name], grant, Outcome.SUCCEEDED)
        network.run_without_faults(rounds=2, seconds=1)
        assert not network.workers[name].protocol.settled
        network.flight.clear()
        network.submit(2 * SLOTS, once=True)
        assert sum(len(body) for _, body in network.flight if isinstance(body, list)) == 2 * SLOTS
    network.wait(0.3)
    assert Job.objects.get(id=job.pk).state == "succeeded"


@pytest.mark.django_db
def test_a_move_that_the_table_does_not_allow_is_refused(monkeypatch):
    Network(seed=0).submit(1)
    monkeypatch.setitem(MOVES, State.QUEUED, ())
    with pytest.raises(IllegalMove, match="from queued to cancelled"):
        control.cancel(Job.objects.all(), None)
    assert not Job.objects.filter(state="cancelled")


def failing_weight(job):
    return 1 / 0


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("path", "cause"), [("no.such", "'no.such'"), (f"{__name__}.failing_weight", "ZeroDivision")]
)
def test_a_bad_weight_function_is_told_of_and_stops_no_job(settings, caplog, path, cause):
    settings.SHUNTER_WEIGHT_FUNCTION = path
    Config(pk=1, policy="custom").save()
    Network(seed=0).finish_and_check()
    assert cause in Alert.objects.get(kind="failure").message
    assert sum(cause in record.message for record in caplog.records) == 1


@pytest.mark.parametrize(
    "said",
    [
        {"reports": [Report(1, [End(2**63, Outcome.SUCCEEDED, 0, 1)])]},
        {"page_requests": [PageRequest(1, (2**63, 0))]},
    ],
)
def test_an_update_with_an_id_that_postgres_cannot_hold_is_not_read(said):
    update = Update(worker="w", group="default", number=1, status=Status(listening=True), **said)
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(msgspec.json.encode(update), type=Update)
