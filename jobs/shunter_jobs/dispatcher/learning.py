"""What the estimator is told, and where it is kept."""

from statistics import fmean

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End
from shunter_jobs.dispatcher.outcomes import Completion
from shunter_jobs.models import JobType
from shunter_scheduler.estimates import Estimator, Sample
from shunter_scheduler.fleet.needs import chunk_size
from shunter_scheduler.scheduler import Scheduler

_OWN_ENDS = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.ABORTED, Outcome.RETRY)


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


def learn(completion: Completion, scheduler: Scheduler, estimator: Estimator, now: float) -> None:
    run = completion.grant.run
    if run.process or (run.together and len(run.jobs) > 1):
        _learn_from_many(completion, scheduler, now)
        return
    jobs = {job.id: job for job in run.jobs}

    def observe(ends: list[End], *, complete: bool) -> None:
        first = jobs[ends[0].job]
        cpu = [end.cpu_seconds for end in ends if end.cpu_seconds is not None]
        sample = Sample(
            size=fmean([jobs[end.job].size for end in ends]),
            seconds=fmean([end.seconds for end in ends]),
            memory=max([end.peak_memory or 0 for end in ends]) or None,
            cpu_seconds=fmean(cpu) if cpu else None,
            declared=first.profile.declared,
            complete=complete,
            cpu_wait=fmean([end.cpu_wait for end in ends]),
            count=len(ends),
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


def _learn_from_many(completion: Completion, scheduler: Scheduler, now: float) -> None:
    """Memory and CPU are those of a shared process, or of a chunk's call, as a whole."""
    run, usage = completion.grant.run, completion.report.usage
    if not (ends := [end for end in completion.ends if end.outcome in _OWN_ENDS]):
        return
    last, sizes = ends[-1], {job.id: job.size for job in run.jobs}
    sample = Sample(0.0, last.seconds, None, None, run.jobs[0].profile.declared, complete=True)
    if run.process:
        sample.size = fmean([sizes[end.job] for end in ends])
        sample.seconds = fmean([end.seconds for end in ends])
        if usage:
            sample.memory, sample.cpu_seconds = usage.memory, usage.cpus * sample.seconds
    else:
        ends = [end for end in ends if end.offset == last.offset]  # A split makes several calls.
        sample.size = chunk_size(sizes[end.job] for end in ends)
        sample.memory, sample.cpu_wait = last.peak_memory, last.cpu_wait
        sample.cpu_seconds = sum(end.cpu_seconds or 0.0 for end in ends)
        sample.warm_memory, sample.loaded_memory = last.warm_memory, last.loaded_memory
    sample.count = len(ends)
    scheduler.observe(run.jobs[0], sample, now)
