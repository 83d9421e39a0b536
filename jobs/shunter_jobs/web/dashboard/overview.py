"""The operator's dashboard. It reads totals and a few latest rows, however long the history is."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.http import HttpRequest, HttpResponse

from shunter.errors import InvalidInput
from shunter.parsing.units import format_duration
from shunter_jobs.maintenance import alerts
from shunter_jobs.models import Config, JobType
from shunter_jobs.queries import catalog, disk_usage, load
from shunter_jobs.queries.why import jobs_at_risk, latest_forecast
from shunter_jobs.store import periods, sql
from shunter_jobs.store.totals import Totals, total
from shunter_jobs.web.dashboard import charts, timeline
from shunter_jobs.web.dashboard.charts import Chart
from shunter_jobs.web.pages.decorators import render_live, staff_page
from shunter_scheduler.forecast.snapshot import Forecast

# Each has a name, the seconds of one point, and how many points there are.
WINDOWS = {
    "1h": ("Hour", periods.MINUTE, 60),
    "24h": ("Day", periods.QUARTER, 96),
    "7d": ("Week", periods.HOUR, 168),
    "30d": ("Month", periods.SIX_HOURS, 120),
}
MOST_ALERTS = 5
MOST_WORKERS = 100
MOST_MISSING = 20
MOST_TYPES = 200

Measure = Callable[[Totals], float | None]


@staff_page
def dashboard(request: HttpRequest) -> HttpResponse:
    window = request.GET.get("window", "1h")
    if window not in WINDOWS:
        raise InvalidInput(f"The window must be one of {', '.join(WINDOWS)}.")
    _, seconds, points = WINDOWS[window]
    now = sql.now()
    latest = periods.start_of(now.timestamp(), seconds)
    times = [latest - timedelta(seconds=seconds * n) for n in reversed(range(points))]
    stored = periods.read(seconds, times[0], now)
    whole = total(stored.values())
    forecast = latest_forecast() or Forecast()
    workers = load.of_workers()
    open_alerts = list(alerts.open_alerts().order_by("-last_at")[: MOST_ALERTS + 1])
    queues = sorted(forecast.queues, key=lambda q: (load.CHANNELS.index(q.channel), q.group or ""))
    context = {
        "window": window,
        "windows": {key: name for key, (name, _, _) in WINDOWS.items()},
        "policy": Config.current().policy,
        "alerts": open_alerts[:MOST_ALERTS],
        "more_alerts": len(open_alerts) > MOST_ALERTS,
        "whole": whole,
        "waiting": sum(queue.depth for queue in queues),
        "running": load.running(workers),
        "at_risk": len(jobs_at_risk(forecast)),
        "queues": [(queue, max(forecast.at - queue.oldest, 0)) for queue in queues],
        "forecast_age": now.timestamp() - forecast.at if forecast.at else 0,
        "charts": _over_time(times, [stored.get(time, Totals()) for time in times]),
        "workers": workers[:MOST_WORKERS],
        "missing_workers": load.missing_workers().defer("types")[:MOST_MISSING],
        "workers_needed": [
            (group, needed, sum(each.worker.group == group for each in workers))
            for group, needed in forecast.workers_needed.items()
        ],
        "worker_count": len(workers),
        "timeline": timeline.draw(times[0], now),
        "predictions": _predictions(),
        "failures": sorted(whole.failures.values(), key=lambda failure: -failure.count)[:8],
        "storage": disk_usage.measure(),
    }
    return render_live(request, "monitoring/dashboard", context)


def _over_time(times: list[datetime], parts: list[Totals]) -> list[tuple[str, Chart | None, str]]:
    """A title, a chart, and what to say in its place."""

    def chart(unit: charts.Unit, *lines: tuple[str, str, Measure]) -> Chart | None:
        values = {(label, colour): list(map(of, parts)) for label, colour, of in lines}
        if not any(any(line) for line in values.values()) and unit is not charts.SHARE:
            return None
        return charts.over_time(times, unit, {**values})

    def counted(of: Measure) -> Measure:
        """Zero while the dispatcher ran, and a gap while it did not."""
        return lambda part: of(part) or (0 if part.samples else None)

    def by_channel(field: str) -> list[tuple[str, str, Measure]]:
        def of(channel: str) -> Measure:
            return counted(lambda part: getattr(part, field).get(channel))

        colours = zip(load.CHANNELS, ("chart-2", "chart-3", "chart-1"), strict=True)
        return [(channel.title(), colour, of(channel)) for channel, colour in colours]

    waits = chart(
        charts.SECONDS,
        ("95th percentile", "chart-2", lambda part: part.p95_wait),
        ("Mean", "chart-1", lambda part: part.mean_wait),
    )
    deadlines = chart(
        charts.JOBS,
        ("Met", "good", counted(lambda part: part.deadlines - part.deadline_misses)),
        ("Missed", "bad", counted(lambda part: part.deadline_misses)),
    )
    utilisation = chart(
        charts.SHARE,
        ("Memory", "chart-3", lambda part: part.memory_utilisation),
        ("GPU", "chart-4", lambda part: part.gpu_utilisation),
        ("CPU", "chart-1", lambda part: part.cpu_utilisation),
    )
    bursts = chart(
        charts.JOBS,
        ("Arrived", "chart-2", counted(lambda part: part.submitted)),
        ("Ended", "chart-1", counted(lambda part: part.jobs)),
        ("Failed", "bad", counted(lambda part: part.failed)),
    )
    per = f"per {format_duration((times[1] - times[0]).total_seconds())}"
    return [
        ("Wait before starting", waits, "No job has ended in this time."),
        (f"Deadlines, {per}", deadlines, "No job with a deadline has ended in this time."),
        ("Utilisation", utilisation, "No worker has run in this time."),
        (f"Bursts of jobs, {per}", bursts, "No job has arrived or ended in this time."),
        ("Jobs waiting", chart(charts.JOBS, *by_channel("depth")), "No queue has formed."),
        ("Oldest wait", chart(charts.SECONDS, *by_channel("oldest_wait")), "No queue has formed."),
    ]


def _predictions() -> Chart | None:
    """Of the most used types."""
    types = JobType.objects.exclude(learned=None).only("learned").order_by("name")[:MOST_TYPES]
    estimator = catalog.estimator(types)
    summaries = sorted((estimator.summary(each.name) for each in types), key=lambda s: -s.samples)
    shown = [summary for summary in summaries if summary.recent][:6]
    return charts.scatter(
        {
            (summary.type, f"chart-{number}"): (
                summary.recent,
                "" if summary.median_error is None else f"off by {summary.median_error:.0%}",
            )
            for number, summary in enumerate(shown, 1)
        }
    )
