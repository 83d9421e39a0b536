"""What the estimator is told, and where it is kept."""

from collections import defaultdict
from statistics import fmean

from msgspec.structs import replace

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End
from shunter_jobs.dispatcher.outcomes import Completion
from shunter_jobs.models import JobType
from shunter_scheduler.estimates import Estimator, Sample
from shunter_scheduler.fleet.needs import chunk_size
from shunter_scheduler.model import Job, Profile
from shunter_scheduler.scheduler import Scheduler

_OWN_ENDS = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY)
_SAMPLES_A_STEP = 4  # at least, of one profile's successes


def load() -> Estimator:
    rows = JobType.objects.exclude(learned=None).values_list("name", "learned")
    return Estimator({name: bytes(learned or b"") for name, learned in rows})


def outgrew(completion: Completion, scheduler: Scheduler) -> int | None:
    """The memory of the largest worker, if a job that was stopped for memory had all of it."""
    run = completion.grant.run
    capacity = run.worker.capacity.memory
    for end in completion.ends:
        stopped = end.outcome is Outcome.OUT_OF_MEMORY
        if stopped and max(run.needs.memory, end.peak_memory or 0) >= capacity:
            return capacity if scheduler.is_largest(run.worker.id, run.jobs[0].profile) else None
    return None


def learn(
    completions: list[Completion], scheduler: Scheduler, estimator: Estimator, now: float
) -> None:
    # With a limit key each, the jobs of a shared process have a grant each.
    of_process: defaultdict[object, list[Completion]] = defaultdict(list)
    singles: defaultdict[Profile, list[Completion]] = defaultdict(list)  # that succeeded
    for each in completions:
        run = each.grant.run
        if run.process:
            of_process[run.process.id, run.jobs[0].profile.declared].append(each)
        elif run.together and len(run.jobs) > 1:
            _learn_from_chunk(each, scheduler, now)
        elif len(each.ends) == 1 and not (each.unusual or each.ends[0].loaded_memory):
            singles[run.jobs[0].profile].append(each)
        else:
            _learn_in_turn(each, scheduler, estimator, now)
    for alike in singles.values():
        for each, count in _representatives(alike):
            _learn_in_turn(each, scheduler, estimator, now, count)
    for alike in of_process.values():
        _learn_from_process(alike, scheduler, now)


def _representatives(alike: list[Completion]) -> list[tuple[Completion, int]]:
    """One of each few, and how many it stands for. The largest memory is never passed over.

    The estimator keeps a few dozen runs, so it would forget the others within moments.
    """
    stride = max(len(alike) // _SAMPLES_A_STEP, 1)
    chosen = alike[::stride]
    largest = max(range(len(alike)), key=lambda place: alike[place].ends[0].peak_memory or 0)
    chosen[largest // stride] = alike[largest]
    return [(each, min(stride, len(alike) - n * stride)) for n, each in enumerate(chosen)]


def _learn_in_turn(
    completion: Completion, scheduler: Scheduler, estimator: Estimator, now: float, count: int = 1
) -> None:
    run = completion.grant.run
    jobs = {job.id: job for job in run.jobs}

    def observe(ends: list[End], *, complete: bool) -> None:
        first = jobs[ends[0].job]
        if any(job.done for job in run.jobs):
            ends = [_whole(end, jobs[end.job]) for end in ends]
        cpu = [end.cpu_seconds for end in ends if end.cpu_seconds is not None]
        sample = Sample(
            size=fmean([jobs[end.job].size for end in ends]),
            seconds=fmean([end.seconds for end in ends]),
            memory=max([end.peak_memory or 0 for end in ends]) or None,
            cpu_seconds=fmean(cpu) if cpu else None,
            declared=first.profile.declared,
            complete=complete,
            cpu_wait=fmean([end.cpu_wait for end in ends]),
            count=count * len(ends),
            warm_memory=ends[-1].warm_memory,
            loaded_memory=ends[-1].loaded_memory,
        )
        scheduler.observe(first, sample, now)

    # Counted singly, only a pack's slowest failures would count, and its type would look slow.
    whole = _OWN_ENDS if len(run.jobs) > 1 else (Outcome.SUCCEEDED,)
    if completed := [end for end in completion.ends if end.outcome in whole]:
        observe(completed, complete=True)
    if len(completed) == len(completion.ends):
        return
    for end in completion.ends:
        # How long a lost attempt ran is a guess.
        if end.outcome not in (*whole, Outcome.LOST):
            if end.outcome is Outcome.OUT_OF_MEMORY and completion.outgrew is not None:
                job = jobs[end.job]
                estimator.observe_failure_alone(
                    job.profile.type, job.size, completion.outgrew, job.profile.user
                )
            observe([end], complete=False)


def _whole(end: End, job: Job) -> End:
    """With the earlier attempts that it went on from, taken to have used the CPU as it did."""
    if not (job.done and end.seconds):
        return end
    scale = 1 + job.done / end.seconds
    cpu = end.cpu_seconds and scale * end.cpu_seconds
    return replace(end, seconds=scale * end.seconds, cpu_seconds=cpu, cpu_wait=scale * end.cpu_wait)


def _learn_from_process(completions: list[Completion], scheduler: Scheduler, now: float) -> None:
    """Memory and CPU are those of the shared process as a whole."""
    if not (ends := [end for c in completions for end in c.ends if end.outcome in _OWN_ENDS]):
        return
    jobs = {job.id: job for each in completions for job in each.grant.run.jobs}
    job, usage = completions[-1].grant.run.jobs[0], completions[-1].report.usage
    seconds = fmean([end.seconds + jobs[end.job].done for end in ends])
    sample = Sample(
        size=fmean([jobs[end.job].size for end in ends]),
        seconds=seconds,
        memory=usage.memory if usage else None,
        cpu_seconds=usage.cpus * seconds if usage else None,
        declared=job.profile.declared,
        complete=True,
        count=len(ends),
    )
    scheduler.observe(job, sample, now)


def _learn_from_chunk(completion: Completion, scheduler: Scheduler, now: float) -> None:
    """From its last call as a whole. A split makes several."""
    if not (ends := [end for end in completion.ends if end.outcome in _OWN_ENDS]):
        return
    jobs, last = completion.grant.run.jobs, ends[-1]
    ends, sizes = [end for end in ends if end.offset == last.offset], {j.id: j.size for j in jobs}
    sample = Sample(
        size=chunk_size(sizes[end.job] for end in ends),
        seconds=last.seconds,
        memory=last.peak_memory,
        cpu_seconds=sum(end.cpu_seconds or 0.0 for end in ends),
        declared=jobs[0].profile.declared,
        complete=True,
        cpu_wait=last.cpu_wait,
        count=len(ends),
        warm_memory=last.warm_memory,
        loaded_memory=last.loaded_memory,
    )
    scheduler.observe(jobs[0], sample, now)
