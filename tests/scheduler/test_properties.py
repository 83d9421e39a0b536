"""Random fleets, jobs and faults, checked against a ledger kept apart from the scheduler's."""

import random
from collections import Counter, defaultdict

import pytest
from msgspec import structs

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Status
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.forecast.snapshot import explain
from shunter_scheduler.model import Limit, Offer, Preempt, Readmit, Reject
from shunter_scheduler.policies import POLICIES, Policy
from tests.scheduler.driver import GIB, MIB, Driver, worker

LIMITS = [Limit("two", concurrency=2), Limit("rate", rate=Rate(3, 1.0)), *[None] * 6]
SECONDS = {"tiny": 0.001, "short": 0.2, "long": 5.0}


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.driver = Driver(policy=POLICIES[seed % len(POLICIES)], estimates=Estimator())
        self.scheduler = self.driver.scheduler
        self.workers, self.offers, self.runs = {}, [], {}
        self.waiting, self.rejected, self.done = set(), set(), set()
        self.starts = defaultdict(list)
        self.log = []

    def play(self):
        events = [self.join, self.leave, self.withdraw, self.change, self.load, self.steer]
        events += [self.submit] * 5 + [self.answer] * 12 + [self.end] * 8 + [self.look]
        for _ in range(300):
            self.driver.now += self.random.choice([0, 0, 0.01, 0.1, 1])
            self.random.choice(events)()
            self.decide()
        self.settle()

    def join(self):
        pick, name = self.random.choice, f"w{len(self.log)}-{self.random.randrange(10**6)}"
        types = pick([None, None, {"tiny": "1", "short": "1"}])
        shape = pick([1, 2, 6]), pick([1, 2, 4]), pick([1, 4]) * GIB + pick([0, 4096])
        self.add_worker(worker(name, *shape, pick(["default", "g"]), types, gpu=pick([0, 0, 2])))

    def add_worker(self, new):
        self.workers[new.id] = new
        self.scheduler.join(new, self.driver.now)

    def leave(self):
        if self.workers and self.random.random() < 0.5:
            gone = self.workers.pop(self.random.choice(list(self.workers)))
            self.scheduler.leave(gone.id, self.driver.now)
            for run, _ in list(self.runs.values()):
                if run.worker is gone:
                    self.requeue(run)

    def submit(self):
        pick = self.random.choice
        fields = {
            "type": pick(list(SECONDS)),
            "memory": pick([None, None, 300 * MIB, 3 * GIB, 99 * GIB]),
            "cpus": pick([None, None, 0.5, 2]),
            "user": pick("ab"),
            "group": pick([None, None, "g"]),
            "urgent": pick([False] * 5 + [True]),
            "priority": pick([1, 5, 10]),
            "resources": pick([(), (), (), (("gpu", 1),)]),
            "limit": pick(LIMITS),
            "preemptible": pick([False, True]),
        }
        jobs = [
            self.driver.make(size=pick([1, 9, 500]), due_in=pick([None, 1, 30]), **fields)
            for _ in range(pick([1, 1, 3, 12]))
        ]
        self.waiting |= {job.id for job in jobs}
        self.scheduler.submit(jobs, self.driver.now)

    def some_waiting(self):
        return self.random.sample(sorted(self.waiting), min(3, len(self.waiting)))

    def withdraw(self):
        ids = self.some_waiting()
        self.waiting -= set(ids)
        self.rejected -= set(ids)
        self.scheduler.withdraw(ids, self.driver.now)

    def change(self):
        for id in self.some_waiting():
            job = self.driver.jobs[id]
            job = structs.replace(job, profile=structs.replace(job.profile, priority=7))
            self.scheduler.submit([job], self.driver.now, rejected=id in self.rejected)

    def load(self):
        for id in self.workers:
            taken = self.random.choice([0, 0, 1])
            status = Status(listening=not taken, cpus_taken=taken, memory_taken=taken * 500 * MIB)
            self.scheduler.update(id, status, self.driver.now)

    def steer(self):
        pick = self.random.choice
        self.scheduler.set_policy(Policy(pick(POLICIES)), self.driver.now)
        self.scheduler.set_paused(pick([set(), {"short"}]), pick([set(), {"g"}]), self.driver.now)

    def look(self):
        forecast = self.driver.forecast()
        for id in self.some_waiting():
            assert explain(forecast, self.driver.jobs[id], self.driver.now).reason

    def answer(self):
        offers, self.offers = self.offers, []
        for offer in offers:
            by = offer.run.worker.id
            if self.workers and self.random.random() < 0.3:
                by = self.random.choice(list(self.workers))
            if (dice := self.random.random()) < 0.1:
                self.scheduler.decline(offer.run.id, by, self.driver.now)
            elif dice < 0.95:
                self.claim(offer, by)

    def claim(self, offer, by):
        # A worker's gate holds a look-ahead offer until runs have ended.
        if by in self.workers and not self.has_room(self.workers[by], offer):
            assert by != offer.run.worker.id or not offer.shared or self.may_have_moved(offer)
            self.scheduler.decline(offer.run.id, by, self.driver.now)
        elif run := self.scheduler.claim(offer.run.id, by, self.driver.now):
            self.grant(run, self.workers[by])

    def may_have_moved(self, offer):
        return any(run.id > offer.run.id for run, _ in self.runs.values())

    def has_room(self, on, offer):
        runs = [offer.run, *(run for run, _ in self.runs.values() if run.worker is on)]
        return (
            len(runs) <= on.slots
            and sum(run.needs.memory for run in runs) <= on.capacity.memory
            and sum(run.needs.named.get("gpu", 0) for run in runs) <= on.capacity.named["gpu"]
        )

    def grant(self, run, on):
        ids, profile, now = {job.id for job in run.jobs}, run.jobs[0].profile, self.driver.now
        assert run.worker is on
        assert ids <= self.waiting - self.rejected
        assert {job.profile for job in run.jobs} == {profile}
        assert profile.group in (None, on.group)
        assert on.types is None or profile.type in on.types
        assert run.needs.memory >= (profile.declared.memory or 0)
        self.waiting -= ids
        self.runs[run.id] = run, now
        held = Counter(run.jobs[0].profile.limit for run, _ in self.runs.values())
        assert held[LIMITS[0]] <= 2
        self.starts[profile.limit] += [now] * len(ids)
        assert sum(start > now - 1 for start in self.starts[LIMITS[1]]) <= 3

    def end(self):
        for run, start in list(self.runs.values()):
            seconds = SECONDS[run.jobs[0].profile.type]
            if start + seconds <= self.driver.now:
                self.driver.teach(run.jobs[0].id, seconds * (1 + run.jobs[0].size / 200))
                self.scheduler.finish(self.runs.pop(run.id)[0].id, self.driver.now)
                self.done |= {job.id for job in run.jobs}

    def requeue(self, run):
        del self.runs[run.id]
        self.scheduler.finish(run.id, self.driver.now)
        self.waiting |= {job.id for job in run.jobs}
        self.scheduler.submit(run.jobs, self.driver.now)

    def decide(self):
        actions = self.scheduler.decide(self.driver.now)
        self.log += map(repr, actions)
        for action in actions:
            match action:
                case Offer():
                    self.offers.append(action)
                case Reject(jobs):
                    assert self.rejected.isdisjoint(jobs)
                    self.rejected |= set(jobs)
                case Readmit(jobs):
                    self.rejected -= set(jobs)
        for action in actions:
            if isinstance(action, Preempt):
                run = self.runs[action.run][0]
                assert run.jobs[0].profile.preemptible
                self.requeue(run)

    def settle(self):
        """With the faults over, every job that fits must run."""
        self.scheduler.set_paused(set(), set(), self.driver.now)
        self.add_worker(worker("last", 8, 8, 8 * GIB, "g", gpu=2))
        for _ in range(5000):
            self.decide()
            offers, self.offers = self.offers, []
            for offer in offers:
                self.claim(offer, offer.run.worker.id)
            if self.waiting == self.rejected and not self.runs:
                break
            self.driver.now += 1
            self.end()
        assert self.waiting == self.rejected
        assert {self.driver.jobs[id].profile.declared.memory for id in self.rejected} <= {99 * GIB}
        assert self.done
        assert self.driver.forecast().queues == []


@pytest.mark.parametrize("seed", range(21))
def test_through_faults_rules_hold_and_every_job_that_fits_runs(seed):
    Chaos(seed).play()


@pytest.mark.parametrize("seed", range(14))
def test_no_offer_exceeds_capacity_or_jumps_a_channel(seed):
    chaos = Chaos(seed)
    chaos.driver = driver = Driver(
        policy=POLICIES[seed % 7], estimates=Estimator(), look_ahead=False
    )
    chaos.scheduler = driver.scheduler
    for _ in range(4):
        chaos.join()
    for _ in range(200):
        driver.now += 0.3
        chaos.end()
        chaos.submit()
        chaos.decide()
        offers, chaos.offers = chaos.offers, []
        for offer in offers:
            on = offer.run.worker
            assert chaos.has_room(on, offer)
            chaos.claim(offer, on.id)
            yielding = chaos.scheduler.yielding(on.id)
            assert not yielding or POLICIES[seed % 7] == "smart"
            runs = [run for run, _ in chaos.runs.values() if run.worker is on]
            cpus = sum(run.needs.cpus for run in runs if run.id not in yielding)
            assert cpus <= on.capacity.cpus * (2 if offer.over_cpu else 1) + 1e-6
        channels = [max(offer.level, 1) for offer in offers if not offer.run.jobs[0].profile.limit]
        assert channels == sorted(channels, reverse=True)


def test_the_same_events_give_the_same_decisions():
    first, second = Chaos(0), Chaos(0)
    first.play()
    second.play()
    assert first.log == second.log
