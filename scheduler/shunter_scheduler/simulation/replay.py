"""Drives the scheduler as the dispatcher does, with workers that claim every offer at once."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from math import inf

from msgspec import Struct, structs

from shunter.protocol.spec import Sharing
from shunter.protocol.wire import Resources
from shunter_scheduler.estimates import Declared, Estimate, Estimator, Sample
from shunter_scheduler.fleet.needs import chunk_size
from shunter_scheduler.model import (
    MOST_PREEMPTIONS,
    Job,
    Offer,
    Preempt,
    Profile,
    Run,
    WorkerSpec,
    Yield,
)
from shunter_scheduler.policies import Policy
from shunter_scheduler.scheduler import CPU_CAP, Scheduler
from shunter_scheduler.simulation.measures import Measures, Record, measure
from shunter_scheduler.simulation.processors import Processors, Task
from shunter_scheduler.simulation.traces import TraceJob

ESTIMATES = ("learned", "declared", "exact")
PROGRESS_STEP = 500


class Placed(Struct, gc=False):
    job: TraceJob
    start: float
    end: float
    worker: str
    cpus: float  # that it uses at full speed
    speeds: list[tuple[float, float]]  # from each of these times on, from 0 to 1

    def intervals(self) -> Iterator[tuple[float, float, float]]:
        """The start, end and CPUs of each stretch of its life."""
        ends = [*(at for at, _ in self.speeds[1:]), self.end]
        for (start, speed), end in zip(self.speeds, ends, strict=True):
            yield start, end, speed * self.cpus


class Outcome(Struct):
    placed: list[Placed]  # in the order of their ends
    never_ran: list[TraceJob]  # no worker of the fleet can run them
    measures: Measures


class _Trusting(Estimator):
    """Believes a declared time, and learns the rest."""

    def estimate(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> Estimate:
        learned = super().estimate(type, size, declared, user)
        if declared.seconds is None:
            return learned
        return structs.replace(learned, seconds=declared.seconds, seconds_upper=declared.seconds)

    def recent_seconds(
        self, type: str, size: float, declared: Declared, user: str | int | None = None
    ) -> list[float]:
        if declared.seconds is None:
            return super().recent_seconds(type, size, declared, user)
        return [declared.seconds]


def replay(
    trace: Sequence[TraceJob],
    fleet: Sequence[WorkerSpec],
    policy: Policy,
    estimates: str = "learned",
    progress: Callable[[int], object] = lambda jobs: None,
) -> Outcome:
    """`progress` is told from time to time how many jobs have ended."""
    simulation = _Simulation(trace, fleet, policy, estimates)
    simulation.run(progress)
    placed = simulation.placed
    records = []
    for each in placed:
        job, times = each.job, (each.job.submit, each.start, each.end)
        at_full_speed = each.speeds == [(each.start, 1.0)]
        slowed = 0.0 if at_full_speed else max(each.end - each.start - job.runtime, 0.0)
        used = each.cpus, job.gpus
        records.append(Record(*times, job.priority, job.deadline, *used, slowed, job.failed))
    ran = {id(each.job) for each in placed}
    return Outcome(placed, [job for job in trace if id(job) not in ran], measure_on(fleet, records))


def cpus_used(job: TraceJob, reserved: float) -> float:
    """As measured. In a trace without measurements, a job uses what it reserves."""
    return reserved if job.cpu_seconds is None else job.cpu_seconds / (job.runtime or 1)


def measure_on(fleet: Sequence[WorkerSpec], records: Sequence[Record]) -> Measures:
    cpus = sum(worker.capacity.cpus for worker in fleet)
    gpus = sum(worker.capacity.named.get("gpu", 0) for worker in fleet)
    return measure(records, cpus, gpus)


class _Simulation:
    def __init__(
        self, trace: Sequence[TraceJob], fleet: Sequence[WorkerSpec], policy: Policy, estimates: str
    ) -> None:
        self.trace = sorted(trace, key=lambda job: job.submit)
        self.placed: list[Placed] = []
        self._exact = estimates == "exact"
        self._profiles: dict[Profile, Profile] = {}
        self._running: dict[int, Task] = {}
        self._fleet = {worker.id: Processors(worker.capacity.cpus) for worker in fleet}
        self._changed: dict[str, Processors] = {}
        self._ends: list[tuple[float, int]] = []
        self._preemptions: dict[int, int] = {}
        # With a slot for each CPU, as on a batch system, no job shares its CPUs.
        elastic = any(worker.slots > worker.capacity.cpus for worker in fleet)
        self._scheduler = Scheduler(
            policy,
            Estimator() if estimates == "learned" else _Trusting(),
            look_ahead=False,
            cpu_cap=CPU_CAP if elastic else 1.0,
        )
        self._shared: dict[int, Run] = {}  # The run of each task that is in a shared process.
        sharing = {
            job.type: Sharing(chunk=job.chunk)
            if job.chunk
            else Sharing(per_process=job.per_process)
            for job in self.trace
            if job.chunk or job.per_process > 1
        }
        for worker in fleet:
            self._scheduler.join(structs.replace(worker, sharing=sharing), -inf)

    def run(self, progress: Callable[[int], object]) -> None:
        scheduler, ends = self._scheduler, self._ends
        arrivals = [job.submit for job in self.trace] + [inf]
        arrived = reported = 0
        now = arrivals[0]
        while now < inf:
            while self._next_end() <= now:
                self._end(heappop(ends)[1], now)
            first = arrived
            while arrivals[arrived] <= now:
                arrived += 1
            if arrived > first:
                scheduler.submit(map(self._job, range(first, arrived)), now)
            for action in scheduler.decide(now):
                if isinstance(action, Offer):
                    self._start(action.run, now)
                elif isinstance(action, Preempt):
                    self._stop(action.run, now)
                elif isinstance(action, Yield):
                    self._processors(action.worker).yielding = action.runs
            self._divide_cpus(now)
            if len(self.placed) >= reported + PROGRESS_STEP:
                progress(reported := len(self.placed))
            before, now = now, min(arrivals[arrived], self._next_end())
            # With nothing running and nothing to come, what still waits will never start.
            if (wake_at := scheduler.wake_at) is not None and (now < inf or wake_at <= before):
                now = min(now, wake_at)
        progress(len(self.trace))

    def _job(self, number: int) -> Job:
        job = self.trace[number]
        profile = Profile(
            type=job.type,
            user=job.user,
            group=job.group,
            urgent=job.urgent,
            priority=job.priority,
            declared=Declared(job.runtime if self._exact else job.estimate, job.memory, job.cpus),
            resources=(("gpu", job.gpus),) if job.gpus else (),
            preemptible=job.preemptible and self._preemptions.get(number, 0) < MOST_PREEMPTIONS,
            packable=False,  # a start costs nothing here, so a pack would save nothing
        )
        profile = self._profiles.setdefault(profile, profile)
        return Job(number, profile, job.submit, job.size, job.deadline)

    def _start(self, run: Run, now: float) -> None:
        self._scheduler.claim(run.id, run.worker.id, now)
        if not run.process:
            self._add(run, now)
            return
        cpus = run.process.needs.cpus / run.worker.sharing[run.jobs[0].profile.type].per_process
        for job in run.jobs:  # Each ends by itself, so it is a task under an id that no run has.
            self._shared[~job.id] = run
            self._add(Run(~job.id, [job], run.worker, Resources(cpus, 0), run.expected), now)

    def _add(self, run: Run, now: float) -> None:
        jobs = [self.trace[job.id] for job in run.jobs]
        cpus = sum(cpus_used(job, run.needs.cpus / len(jobs)) for job in jobs)
        task = self._running[run.id] = Task(run, cpus, max(job.runtime for job in jobs), now)
        self._processors(run.worker).add(task)

    def _stop(self, run_id: int, now: float) -> None:
        number = self._remove(run_id, now).run.jobs[0].id
        self._preemptions[number] = self._preemptions.get(number, 0) + 1
        self._scheduler.finish(run_id, now)
        self._scheduler.submit([self._job(number)], now)

    def _end(self, run_id: int, now: float) -> None:
        task = self._remove(run_id, now)
        run, job = task.run, task.run.jobs[0]
        jobs = [self.trace[each.id] for each in run.jobs]
        cpus = task.cpus / len(jobs)
        self.placed += [
            Placed(j, task.start, now, run.worker.name, cpus, task.speeds) for j in jobs
        ]
        size = chunk_size(each.size for each in jobs) if run.together else job.size
        cpu_seconds = jobs[0].cpu_seconds and jobs[0].cpu_seconds * len(jobs)
        used = max(each.runtime for each in jobs), jobs[0].peak_memory, cpu_seconds
        self._scheduler.observe(job, Sample(size, *used, job.profile.declared, True), now)
        whole = self._shared.pop(run_id, run)
        if whole.process and (others := [each for each in whole.jobs if each is not job]):
            whole.jobs = others
            self._scheduler.shrink(whole.id, len(others))
        else:
            self._scheduler.finish(whole.id, now)

    def _remove(self, run_id: int, now: float) -> Task:
        task = self._running.pop(run_id)
        self._processors(task.run.worker).remove(task)
        return task

    def _processors(self, worker: WorkerSpec) -> Processors:
        """A worker's CPUs, which are to be divided again."""
        self._changed[worker.id] = processors = self._fleet[worker.id]
        return processors

    def _divide_cpus(self, now: float) -> None:
        for processors in self._changed.values():
            for task in processors.divide(now):
                heappush(self._ends, (task.end, task.run.id))
        self._changed.clear()

    def _next_end(self) -> float:
        ends = self._ends
        while ends:
            at, run_id = ends[0]
            if (task := self._running.get(run_id)) and task.end == at:
                return at
            heappop(ends)
        return inf
