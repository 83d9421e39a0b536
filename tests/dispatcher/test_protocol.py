"""The real dispatcher and the workers' real bookkeeping, over a network that does its worst."""

from collections import Counter
from itertools import count

import msgspec
import pytest
from django.db import transaction
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from shunter.spec import Options, Submission, TypeSpec
from shunter.states import MOVES, Outcome, State
from shunter.wire import End, Hello, Reply, Report, Resources, Status, Update
from shunter.worker.protocol import Conversation
from shunter_jobs import control, submission
from shunter_jobs.dispatcher.leadership import Deposed, Lease
from shunter_jobs.dispatcher.term import News, Term
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.models import Attempt, Grant, Job
from shunter_jobs.store import sql

SPEC = TypeSpec(name="tiny", schema={})
TIMING = Timing(lost_after=20)
SLOTS = 2
ANY = st.integers(0, 99)
FATES = st.sampled_from(["deliver", "deliver", "deliver", "repeat", "drop"])


class StandIn:
    """A worker whose jobs end when the test says so."""

    def __init__(self, name):
        capacity = Resources(SLOTS, 2**32)
        hello = Hello(name=name, host="", release="", slots=SLOTS, capacity=capacity, types=[SPEC])
        self.conversation = Conversation(name, "default", hello)
        self.taken = set()
        self.work = {}
        self.ends = {}

    def on_offer(self, offer):
        if not self.conversation.is_new(offer):
            return
        if len(self.taken) < SLOTS:
            self.taken.add(offer)
            self.conversation.claim(offer)
        else:
            self.conversation.decline(offer)

    def on_reply(self, reply):
        news = self.conversation.receive(reply)
        self.taken -= set(news.refusals)
        for grant in news.grants:
            self.work[grant.id], self.ends[grant.id] = grant.work, []
        return news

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
        self.conversation.report(Report(grant, ends, work[1].job if split else None))
        return ran


class Network(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.transaction = transaction.atomic()
        self.transaction.__enter__()
        self.now = sql.now().timestamp()
        self.names = (f"worker{number}" for number in count())
        self.workers = {name: StandIn(name) for name in (next(self.names), next(self.names))}
        self.flight = []
        self.ran = Counter()
        self.granted = set()
        self.never = set()
        self.term = self.lead()
        self.submit(3, once=False)
        self.calm(rounds=6)

    def lead(self):
        lease = Lease.acquire("leader", 600)
        lease.now = lambda: self.now
        return Term(lease, TIMING, self)

    # The dispatcher's outbox.

    def offer(self, offer):
        self.flight.append((None if offer.shared else offer.run.worker.id, offer.run.id))

    def reply(self, group, worker, reply):
        self.flight.append((worker, reply))

    def probe(self, sent_at):
        self.flight.append((None, sent_at))

    def deliver(self, message, taker=0):
        name, body = message
        if isinstance(body, Update):
            self.term.step(News(updates=[body]))
        elif isinstance(body, float):
            self.term.step(News(probes=[body]))
        elif worker := self.workers.get(name or sorted(self.workers)[taker % 2]):
            if isinstance(body, Reply):
                news = worker.on_reply(body)
                self.granted |= {work.job for grant in news.grants for work in grant.work}
                for stop in news.stops:
                    if stop.grant in worker.work and stop.job in (
                        None,
                        worker.work[stop.grant][0].job,
                    ):
                        self.end(worker, stop.grant, stop.outcome)
            else:
                worker.on_offer(body)
            self.speak(worker)

    def speak(self, worker):
        if update := worker.conversation.next_update(self.now, Status(listening=True)):
            self.flight.append((None, update))

    def end(self, worker, grant, outcome, split=False):
        self.ran.update((work.job, work.attempt) for work in worker.end(grant, outcome, split))

    def calm(self, rounds, seconds=0.0):
        for turn in range(rounds):
            self.wait(seconds)
            flight, self.flight = self.flight, []
            for message in flight:
                self.deliver(message, turn)
            for worker in self.workers.values():
                for grant in list(worker.work):
                    self.end(worker, grant, Outcome.SUCCEEDED)

    @rule(jobs=st.integers(1, 8), once=st.booleans())
    def submit(self, jobs, once):
        arguments, options = [msgspec.Raw(b"{}")] * jobs, Options(rerun_if_lost=not once)
        jobs = Submission(type=SPEC.name, arguments=arguments, options=options, spec=SPEC)
        submission.submit_many(jobs, None)
        self.term.step(News(changed=True))

    @rule(pick=ANY)
    def cancel(self, pick):
        if unfinished := list(Job.objects.filter(finished_at=None).order_by("id")):
            job = unfinished[pick % len(unfinished)].pk
            if job not in self.granted and not Grant.objects.filter(job_ids__contains=[job]):
                self.never |= set() if Attempt.objects.filter(job=job) else {job}
            control.cancel(Job.objects.filter(id=job), None)

    @rule(moves=st.lists(st.tuples(ANY, FATES, ANY), min_size=4, max_size=12))
    def carry(self, moves):
        for pick, fate, taker in moves:
            if self.flight:
                place = pick % len(self.flight)
                message = self.flight[place] if fate == "repeat" else self.flight.pop(place)
                if fate != "drop":
                    self.deliver(message, taker)

    @rule(
        pick=ANY,
        outcome=st.sampled_from([Outcome.SUCCEEDED, Outcome.RETRY, Outcome.CRASHED]),
        split=st.booleans(),
    )
    def finish(self, pick, outcome, split):
        running = [(worker, grant) for worker in self.workers.values() for grant in worker.work]
        if running:
            worker, grant = running[pick % len(running)]
            self.end(worker, grant, outcome, split)
            self.speak(worker)

    @rule(seconds=st.sampled_from([0.3, 2.5]))
    def wait(self, seconds):
        self.now += seconds
        self.term.step(News())
        for worker in self.workers.values():
            self.speak(worker)

    @rule(pick=ANY, dies=st.booleans())
    def lose_a_worker(self, pick, dies):
        """One is cut off for longer than the grace. It comes back, or another takes its place."""
        name = sorted(self.workers)[pick % 2]
        absent = self.workers.pop(name)
        [present] = self.workers.values()
        for _ in range(6):
            self.now += TIMING.longest_gap - 0.5
            self.speak(present)
            self.term.step(News(updates=[self.flight.pop()[1]], probes=[self.now]))
        name = next(self.names) if dies else name
        self.workers[name] = StandIn(name) if dies else absent

    @rule()
    def take_over(self):
        deposed, self.term = self.term, self.lead()
        with pytest.raises(Deposed):
            deposed.step(News(changed=True))

    @invariant()
    def nothing_runs_twice_or_after_its_cancel(self):
        assert max(self.ran.values(), default=0) <= 1
        assert not self.granted & self.never

    def teardown(self):
        try:
            for _ in range(40):
                self.calm(rounds=4, seconds=0.5)
                if not Job.objects.filter(finished_at=None).exists():
                    break
            self.check_the_end()
        finally:
            transaction.set_rollback(True)
            self.transaction.__exit__(None, None, None)

    def check_the_end(self):
        self.nothing_runs_twice_or_after_its_cancel()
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
def test_lost_late_and_repeated_messages_harm_no_job():
    refuse_illegal_moves()
    run_state_machine_as_test(
        Network,
        settings=settings(
            max_examples=25,
            stateful_step_count=40,
            deadline=None,
            derandomize=True,
            phases=["generate"],
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.django_db
@pytest.mark.parametrize("flaw", [{"error": "a\0b"}, {"result": msgspec.Raw(b'"\xff"')}])
def test_a_report_that_postgres_refuses_fails_only_the_job_at_fault(flaw):
    network = Network()
    try:
        network.calm(rounds=6)
        network.submit(40, once=False)
        while not any(worker.work for worker in network.workers.values()):
            network.deliver(network.flight.pop(0))
        worker = next(worker for worker in network.workers.values() if worker.work)
        grant, pack = worker.work.popitem()
        worker.taken.remove(grant)
        ends = [
            End(work.job, Outcome.SUCCEEDED, 0, 1e-3, result=msgspec.Raw(b"1")) for work in pack
        ]
        outcome = Outcome.FAILED if "error" in flaw else Outcome.SUCCEEDED
        ends[1] = End(ends[1].job, outcome, 0, 1e-3, **flaw)
        worker.conversation.report(Report(grant, ends))
        network.calm(rounds=20, seconds=0.1)
        [failed] = Job.objects.exclude(state=State.SUCCEEDED)
        assert (failed.pk, failed.error[:15]) == (ends[1].job, "Could not store")
    finally:
        network.teardown()
