"""A saved view of the queue, from which a page can explain any job without the scheduler."""

from bisect import bisect_left

from msgspec import Struct, structs

from shunter.parsing.units import format_duration
from shunter_scheduler import words
from shunter_scheduler.model import Job, Profile
from shunter_scheduler.policies import Candidate, Policy, itemise


class JobForecast(Struct, omit_defaults=True):
    reason: str
    reason_at: float | None = None  # a time that completes the reason: "... at 14:05"
    start: float | None = None
    finish: float | None = None
    stuck: bool = False  # it cannot start as things stand
    at_risk: bool = False
    weight: list[tuple[str, str]] = []  # how its weight came about


class Queue(Struct):
    channel: str  # urgent, dedicated or general
    group: str | None
    depth: int
    oldest: float  # the earliest `ready_at`
    seconds: float  # of work, by typical times


class Mark(Struct, array_like=True, gc=False):
    """A job whose start is forecast. Those between two marks are interpolated."""

    time: float  # its deadline or arrival, whichever orders its lane
    id: int
    start: float


class Alike(Struct, omit_defaults=True):
    """What holds for all waiting jobs of one kind."""

    head: Candidate
    weight: float | None  # of the head, if finite
    obstacle: str | None = None  # what holds them back, other than their turn
    by_deadline: bool = False
    marks: list[Mark] = []
    pace: float = 0.0  # seconds between their starts


class Turn(Struct, array_like=True):
    """A job near the front."""

    alike: int
    start: float
    reason: str
    timed: bool  # the start completes the reason


class Forecast(Struct, kw_only=True):
    at: float = 0.0
    queues: list[Queue] = []
    at_risk: list[int] = []
    stalled: str | None = None
    workers_needed: dict[str, int] = {}  # by group, if any
    mostly_waiting: list[str] = []  # types that queue for slots, and would gain by `per_process`
    # The rest is for `explain`.
    policy: Policy | None = None  # none for a custom one
    paused_types: list[str] = []
    paused_groups: list[str] = []
    dedicated_only: list[str] = []
    online: dict[str, list[str] | None] = {}  # the types of each group, if they are listed
    running: dict[int, tuple[float, float]] = {}  # start and expected finish
    yielding: dict[int, int] = {}  # for each job that yields, the latest that went before it
    turns: dict[int, Turn] = {}
    alikes: list[Alike] = []
    kinds: dict[str, int] = {}  # places in `alikes`, by `kind`
    seconds: dict[str, float] = {}  # typical times by type, for jobs of no listed kind


def kind(profile: Profile, has_deadline: bool) -> str:
    """Names a lane in a way that another process can repeat."""
    declared = (float(value or 0) for value in structs.astuple(profile.declared))
    where = profile.group, profile.urgent, profile.resources, profile.limit and profile.limit.key
    past = sorted(profile.mismatched_versions), profile.least_memory, profile.forced
    who = profile.type, profile.user, profile.priority
    return repr((*who, has_deadline, *where, *declared, *past))


def explain(
    forecast: Forecast, job: Job, now: float, started_at: float | None = None
) -> JobForecast:
    """Pass `started_at` for a running job: it may have started since the forecast was made."""
    seconds = forecast.seconds.get(job.profile.type, job.profile.declared.seconds)
    if job.id in forecast.running or started_at is not None:
        expected = _running(forecast, job, now, started_at, seconds)
    else:
        expected = _waiting(forecast, job, now)
    if job.deadline is not None:
        finish = expected.finish or now + (seconds or 0.0)
        expected.at_risk = expected.stuck or finish > job.deadline
    return expected


def start_of(alike: Alike, job: Job) -> float | None:
    marks = alike.marks
    if not marks:
        return None
    time = job.deadline if alike.by_deadline and job.deadline is not None else job.ready_at
    after = bisect_left(marks, (time, job.id), key=lambda mark: (mark.time, mark.id))
    if after == len(marks):
        return marks[-1].start + (0.0 if job.profile.urgent else alike.pace)
    if after == 0:
        return marks[0].start
    low, high = marks[after - 1], marks[after]
    if high.time > low.time:
        part = (time - low.time) / (high.time - low.time)
    else:
        part = (job.id - low.id) / (high.id - low.id)
    return low.start + part * (high.start - low.start)


def _running(
    forecast: Forecast, job: Job, now: float, started_at: float | None, seconds: float | None
) -> JobForecast:
    start, finish = forecast.running.get(job.id, (None, None))
    if started_at is not None and (start is None or started_at > forecast.at):
        start, finish = started_at, None if seconds is None else started_at + seconds
    if start is not None and finish is not None and finish < now:
        finish = now + (now - start)
    return JobForecast("running", start=start, finish=finish)


def _waiting(forecast: Forecast, job: Job, now: float) -> JobForecast:
    turn = forecast.turns.get(job.id)
    place = turn.alike if turn else forecast.kinds.get(kind(job.profile, job.deadline is not None))
    if place is None:
        return _guess(forecast, job)
    alike = forecast.alikes[place]
    expected = JobForecast(alike.obstacle or _behind(forecast, job.profile))
    start = turn.start if turn else start_of(alike, job)
    expected.stuck = start is None
    if start is not None:
        expected.start = max(start, now)
        expected.finish = expected.start + alike.head.seconds
    if turn:
        expected.reason = turn.reason
        expected.reason_at = expected.start if turn.timed else None
    if job.profile.urgent:
        expected.weight = [("Channel", "urgent: before all other jobs, the newest first")]
    elif forecast.policy:
        left = None if job.deadline is None else job.deadline - now
        candidate = structs.replace(alike.head, waited=now - job.ready_at, time_left=left)
        expected.weight = itemise(forecast.policy, candidate, now)
    else:
        weight = "none: the function failed" if alike.weight is None else f"{alike.weight:.4g}"
        expected.weight = [("Policy", "custom"), ("Weight of the first such job", weight)]
    return expected


def _guess(forecast: Forecast, job: Job) -> JobForecast:
    """For a job of a kind that the forecast does not list."""
    if not forecast.at:
        return JobForecast("waiting for the dispatcher")
    profile = job.profile
    obstacle = words.unserved(
        profile,
        forecast.paused_types,
        forecast.paused_groups,
        forecast.dedicated_only,
        forecast.online,
    )
    if obstacle:
        # A forecast from before the job came may also be from before its worker did.
        return JobForecast(obstacle, stuck=job.ready_at <= forecast.at)
    limit = f", within {words.limit(profile.limit)}" if profile.limit else ""
    return JobForecast(_behind(forecast, profile) + limit)


def _behind(forecast: Forecast, profile: Profile) -> str:
    for queue in forecast.queues:
        same = (queue.channel == "urgent", queue.group) == (profile.urgent, profile.group)
        if same and queue.depth > 1:
            return (
                f"waiting for its turn among {queue.depth:,} {queue.channel} jobs "
                f"(about {format_duration(queue.seconds)} of work)"
            )
    return "waiting for its turn"
