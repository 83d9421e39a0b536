"""A small driver for the scheduler, with a clock that tests move by hand."""

from itertools import count

import msgspec

from shunter.protocol.wire import Resources
from shunter_scheduler.estimates import Declared, Estimate, Sample
from shunter_scheduler.forecast.snapshot import Forecast, explain
from shunter_scheduler.model import Job, Offer, Profile, WorkerSpec
from shunter_scheduler.policies import Policy
from shunter_scheduler.scheduler import Scheduler

MIB = 2**20
GIB = 2**30


class Told:
    """Estimates that a test dictates: what is declared, unless `learn` says otherwise."""

    def __init__(self):
        self.learned = {}
        self.versions = {}
        self.failures = {}

    def learn(self, type, seconds=lambda size: 1.0, memory=lambda size: 0):
        self.learned[type] = seconds, memory
        self.versions[type] = self.version(type) + 1

    def estimate(self, type, size, declared, user=None):
        seconds, memory, samples = declared.seconds, declared.memory or 0, 0
        if type in self.learned:
            seconds, used = (function(size) for function in self.learned[type])
            memory, samples = max(memory, used), 100
        seconds = 1.0 if seconds is None else seconds
        return Estimate(seconds, seconds, memory, memory, declared.cpus or 1.0, samples)

    def recent_seconds(self, type, size, declared, user=None):
        return [self.estimate(type, size, declared).seconds]

    def observe(self, type, sample, user=None):
        pass

    def version(self, type):
        return self.versions.get(type, 0)

    def too_large(self, type, size, user=None):
        least, memory = self.failures.get(type, (float("inf"), None))
        return memory if size >= least else None


def worker(name, slots=1, cpus=None, memory=GIB, group="default", types=None, **named):
    capacity = Resources(cpus or slots, memory, named)
    return WorkerSpec(id=name, name=name, group=group, slots=slots, capacity=capacity, types=types)


class Driver:
    def __init__(self, *workers, policy="smart", estimates=None, **options):
        self.now = 1000.0
        self.estimates = estimates or Told()
        policy = Policy(policy) if isinstance(policy, str) else policy
        self.scheduler = Scheduler(policy, self.estimates, **options)
        self.jobs = {}
        self.runs = {}  # by the id of the first job
        self.started = {}
        self.others = []  # actions that are not offers
        self._ids = count(1)
        for each in workers:
            self.scheduler.join(each, self.now)

    def make(self, seconds=None, memory=None, cpus=None, size=0, due_in=None, **profile):
        profile = Profile(**{"type": "t", "declared": Declared(seconds, memory, cpus)} | profile)
        deadline = None if due_in is None else self.now + due_in
        job = Job(next(self._ids), profile, self.now, size, deadline)
        self.jobs[job.id] = job
        return job

    def add(self, *declared, **fields):
        return self.add_many(1, *declared, **fields)[0]

    def add_many(self, number, *declared, **fields):
        jobs = [self.make(*declared, **fields) for _ in range(number)]
        self.scheduler.submit(jobs, self.now)
        return [job.id for job in jobs]

    def offers(self):
        actions = self.scheduler.decide(self.now)
        self.others += [action for action in actions if not isinstance(action, Offer)]
        return [action for action in actions if isinstance(action, Offer)]

    def claim(self, offer):
        run = self.scheduler.claim(offer.run.id, offer.run.worker.id, self.now)
        self.runs[run.jobs[0].id] = run
        self.started |= {job.id: self.now for job in run.jobs}
        return [job.id for job in run.jobs]

    def start(self):
        """Decide, claim every offer, and return the jobs that started."""
        return [id for offer in self.offers() for id in self.claim(offer)]

    def finish(self, *ids):
        for id in ids:
            self.scheduler.finish(self.runs.pop(id).id, self.now)

    def teach(self, id, seconds):
        job = self.jobs[id]
        sample = Sample(job.size, seconds, None, None, job.profile.declared, complete=True)
        self.scheduler.observe(job, sample, self.now)

    def step(self):
        """Move to the next end or timer, as declared times have it, and start what can start."""
        ends = {
            id: self.started[id] + run.expected * len(run.jobs) for id, run in self.runs.items()
        }
        self.now = min([*ends.values(), self.scheduler.wake_at or float("inf")])
        self.finish(*[id for id, end in ends.items() if end <= self.now])
        return self.start()

    def drain(self):
        """Run until nothing more can start, and return the jobs in the order of their starts."""
        order = self.start()
        for _ in range(100_000):
            if not self.runs and not self.scheduler.forecast(self.now).queues:
                return order
            order += self.step()
        raise AssertionError("The queue never drained.")

    def stream(self, steps, *declared, **fields):
        """Keep a few such jobs waiting all the time, and return the order of all starts."""
        order = []
        self.add_many(4, *declared, **fields)
        while len(order) < steps:
            started = self.start() or self.step()
            self.add_many(len(started), *declared, **fields)
            order += started
        return order

    def forecast(self):
        """As a page gets it."""
        saved = msgspec.json.encode(self.scheduler.forecast(self.now))
        return msgspec.json.decode(saved, type=Forecast)

    def why(self, id):
        return explain(self.forecast(), self.jobs[id], self.now)


def ids(offers):
    return [job.id for offer in offers for job in offer.run.jobs]
