"""Which of the latest jobs ran where, and when."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from shunter.parsing.units import format_duration
from shunter.protocol.states import Outcome
from shunter_jobs.models import Attempt, Grant, Job, Worker
from shunter_jobs.web.dashboard.charts import Tick, position, time_ticks

MOST_RUNS = 300
MOST_WORKERS = 20
COLOURED_TYPES = 5


@dataclass(frozen=True)
class _Run:
    start: float
    end: float
    job: int
    worker: str
    outcome: str


@dataclass(frozen=True)
class Bar:
    job: int
    title: str
    colour: str
    left: str
    width: str
    lane: int


@dataclass(frozen=True)
class Row:
    worker: str
    bars: list[Bar]
    lanes: int


@dataclass(frozen=True)
class Timeline:
    rows: list[Row]
    columns: list[Tick]
    legend: dict[str, str]


def draw(since: datetime, now: datetime) -> Timeline | None:
    if not (runs := _latest_runs(since, now)):
        return None
    types = dict(Job.objects.filter(id__in={run.job for run in runs}).values_list("id", "type"))
    workers = Worker.objects.filter(id__in={run.worker for run in runs}).values_list("id", "name")
    names = dict(workers)
    commonest = sorted(type for type, _ in Counter(types.values()).most_common(COLOURED_TYPES))
    colours = {type: f"chart-{n}" for n, type in zip((1, 2, 3, 4, 6), commonest, strict=False)}
    # A job that has run for days must not squeeze all the others into a sliver.
    ended = [run for run in runs if run.outcome != "running"] or runs
    start = max(min(run.start for run in ended), since.timestamp())
    end = max(max(run.end for run in runs), start + 1)

    bars: dict[str, list[Bar]] = defaultdict(list)
    lane_ends: dict[str, list[float]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.start):
        name, type = names.get(run.worker, run.worker), types.get(run.job, "")
        ends = lane_ends[name]
        lane = next((n for n, free_at in enumerate(ends) if free_at <= run.start), len(ends))
        ends[lane : lane + 1] = [run.end]
        went_well = run.outcome in (Outcome.SUCCEEDED, Outcome.WAITING, "running")
        bars[name].append(
            Bar(
                run.job,
                f"Job {run.job}, {type}: {run.outcome}, {format_duration(run.end - run.start)}",
                colours.get(type, "muted") if went_well else "bad",
                position(run.start, start, end),
                position(max(run.end - max(run.start, start), (end - start) / 400), 0, end - start),
                lane,
            )
        )
    rows = [Row(name, bars[name], len(lane_ends[name])) for name in sorted(bars)[:MOST_WORKERS]]
    used = {bar.colour for row in rows for bar in row.bars}
    legend = colours | {"other types": "muted", "did not succeed": "bad"}
    legend = {label: colour for label, colour in legend.items() if colour in used}
    return Timeline(rows, time_ticks(start, end), legend)


def _latest_runs(since: datetime, now: datetime) -> list[_Run]:
    attempts = Attempt.objects.order_by("-id").values_list(
        "started_at", "finished_at", "job_id", "worker_id", "outcome"
    )
    grants = Grant.objects.order_by("id").values_list("granted_at", "job_ids", "worker_id")
    return [
        _Run(started.timestamp(), finished.timestamp(), job, worker, outcome)
        for started, finished, job, worker, outcome in attempts[:MOST_RUNS]
        if finished > since
    ] + [
        _Run(granted.timestamp(), max(granted, now).timestamp(), jobs[0], worker, "running")
        for granted, jobs, worker in grants[:MOST_RUNS]
    ]
