"""Shunter's state for Prometheus. Every web process gives the same answer, read from Postgres."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from shunter_jobs.maintenance import alerts
from shunter_jobs.models import Alert, WorkerGroup
from shunter_jobs.queries import health, load
from shunter_jobs.queries.why import jobs_at_risk, latest_forecast
from shunter_jobs.store import periods, sql
from shunter_scheduler.forecast.snapshot import Forecast

ANY_GROUP = "*"  # no group can have this name

_FLEET: dict[str, tuple[str, Callable[[load.WorkerLoad], float]]] = {
    "workers": ("Live workers.", lambda each: 1),
    "slots": ("Slots of live workers.", lambda each: each.worker.slots),
    "slots_used": ("Slots that hold a job or a pack.", lambda each: each.slots_used),
    "cpus": ("CPUs of live workers.", lambda each: each.worker.capacity.cpus),
    "cpus_used": ("CPUs that jobs use.", lambda each: each.worker.status.cpus_used),
    "memory_bytes": ("Memory of live workers.", lambda each: each.worker.capacity.memory),
    "memory_used_bytes": ("Memory that jobs use.", lambda each: each.worker.status.memory_used),
    "gpus": ("GPUs of live workers.", lambda each: each.gpus),
    "gpus_used": ("GPUs that jobs use.", lambda each: each.gpus_used),
}


class Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        # A group with no worker and no backlog reports zeros, which an autoscaler needs to see.
        groups = list(WorkerGroup.objects.values_list("name", flat=True))
        yield _gauge(
            "up", "1 while a dispatcher leads and hears RabbitMQ.", not health.failing_part()
        )
        yield from _queues(groups)
        yield from _fleet(groups)
        yield from _jobs()
        open_now = Counter(alerts.open_alerts().values_list("kind", flat=True))
        yield _gauges("alerts", "Open alerts.", "kind", {k: open_now[k] for k in Alert.Kind.values})


def _queues(groups: list[str]) -> Iterator[Metric]:
    forecast = latest_forecast() or Forecast()
    now = sql.now().timestamp()
    backlog: dict[str, float] = defaultdict(float, dict.fromkeys([ANY_GROUP, *groups], 0))
    depth, oldest = dict.fromkeys(load.CHANNELS, 0), dict.fromkeys(load.CHANNELS, 0.0)
    for queue in forecast.queues:
        backlog[queue.group or ANY_GROUP] += queue.seconds
        depth[queue.channel] += queue.depth
        oldest[queue.channel] = max(oldest[queue.channel], now - queue.oldest)
    yield _gauges(
        "backlog_seconds", "Waiting work. Any group may take that of *.", "group", backlog
    )
    yield _gauges(
        "workers_needed",
        "To meet deadlines and the target wait. For *, of a kind that no group has.",
        "group",
        load.workers_needed(forecast),
    )
    yield _gauges("queued_jobs", "Jobs that wait for a worker.", "channel", depth)
    yield _gauges("oldest_wait_seconds", "The longest current wait.", "channel", oldest)
    yield _gauge(
        "deadlines_at_risk", "Jobs likely to miss their deadline.", len(jobs_at_risk(forecast))
    )
    if forecast.at:
        yield _gauge("outlook_age_seconds", "The age of the figures on queues.", now - forecast.at)


def _fleet(groups: list[str]) -> Iterator[Metric]:
    workers = load.of_workers()
    for name, (meaning, value_of) in _FLEET.items():
        sums: dict[str, float] = defaultdict(float, dict.fromkeys(groups, 0))
        for each in workers:
            sums[each.worker.group] += value_of(each)
        yield _gauges(name, meaning, "group", sums)


def _jobs() -> Iterator[Metric]:
    current, ever = periods.lifetime()
    # A retry takes a job out of these three until it ends again, and a counter may never fall.
    ended = {"succeeded": current.jobs - current.failed, "failed": current.failed}
    yield _gauges("jobs_total", "Jobs that ran to an end.", "state", ended)
    yield _gauge("deadlines_total", "Ended jobs that had one.", current.deadlines)
    yield _gauge("deadline_misses_total", "Those not met by a success.", current.deadline_misses)
    yield CounterMetricFamily("shunter_failures", "Failures, retried or not.", ever.failed)
    yield CounterMetricFamily(
        "shunter_missed_deadlines", "Missed deadlines, retried or not.", ever.deadline_misses
    )
    yield SummaryMetricFamily(
        "shunter_wait_seconds", "Until the first start.", ever.jobs, ever.wait
    )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"shunter_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"shunter_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
