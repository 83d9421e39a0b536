"""Postgres, and what it holds about the rest of the installation."""

from collections.abc import Callable, Iterator

import apprise
from django.db import Error, connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Count

from shunter.protocol.states import State
from shunter_jobs import conf
from shunter_jobs.maintenance import alerts, destinations
from shunter_jobs.models import Job, JobType, Leader, Worker, WorkerGroup
from shunter_jobs.queries import disk_usage, health
from shunter_jobs.store import sql
from shunter_site.checkup.finding import Finding, failed, ok, warning

_MOST_FINDINGS = 10  # of one check


def examine(wanted: list[str]) -> Iterator[tuple[str, Finding]]:
    """Without Postgres or its tables the other checks would only repeat that."""
    try:
        connection.ensure_connection()
        if "postgres" in wanted:
            yield "postgres", ok(f"Postgres answers, version {sql.value('SHOW server_version')}.")
        if wanted == ["postgres"]:
            return
        executor = MigrationExecutor(connection)
        if pending := executor.migration_plan(executor.loader.graph.leaf_nodes()):
            message = f"The database lacks {len(pending)} of the migrations."
            yield "migrations", failed(message, "Run `shunter manage migrate`.")
            return
        for name, check in _CHECKS.items():
            if name in wanted:
                yield from ((name, finding) for finding in check())
    except Error as error:
        fix = "Start Postgres, or check SHUNTER_DATABASE_URL. Running jobs go on meanwhile."
        yield "postgres", failed(f"Postgres cannot be used: {sql.first_line(error)}", fix)


def _dispatcher() -> Iterator[Finding]:
    if failing := health.failing_part():
        yield failed(health.PROBLEMS[failing])
    else:
        yield ok(f"{Leader.objects.get().holder} leads, and hears RabbitMQ.")


def _workers() -> Iterator[Finding]:
    workers = [each for each in Worker.objects.filter(ended_at=None) if each.state == "alive"]
    if workers:
        groups = ", ".join(sorted({name for worker in workers for name in worker.groups}))
        yield ok(f"{len(workers):,} taking work, in: {groups}.")
    else:
        yield warning("No worker is taking work.", "Start one with `shunter worker MODULE`.")
    paused_types = set(JobType.objects.filter(paused=True).values_list("name", flat=True))
    paused_groups = set(WorkerGroup.objects.filter(paused=True).values_list("name", flat=True))
    findings = []
    queued = Job.objects.filter(state=State.QUEUED).values_list("type", "group")
    for type, group, count in queued.annotate(count=Count("*")).order_by("-count"):
        served = {name for each in workers if type in each.types for name in each.groups}
        able = served & {group} if group else served
        place = f" in group {group}" if group else ""
        waiting = f"Jobs of type {type} wait{place} ({count:,})"
        if type in paused_types:
            fix = f"Run `shunter resume --type {type}`."
            findings.append(warning(f"{waiting}, and the type is paused.", fix))
        elif not able:
            flag = f" --group {group}" if group else ""
            fix = f"Run `shunter worker MODULE{flag}` with the module that defines it."
            findings.append(failed(f"{waiting}, and no worker can run them.", fix))
        elif able <= paused_groups:
            fix = f"Run `shunter resume --group {min(able)}`."
            findings.append(warning(f"{waiting}, and their workers are paused.", fix))
    yield from sorted(findings, key=lambda finding: finding.status != "failed")[:_MOST_FINDINGS]


def _alerts() -> Iterator[Finding]:
    for number, url in enumerate(conf.alert_urls(), 1):
        if not apprise.Apprise.instantiate(url):
            message = f"Apprise does not understand URL {number} of SHUNTER_ALERT_URLS."
            yield failed(message, "Correct it by Apprise's list of services.")
    if not destinations.current():
        yield warning(
            "Alerts are shown on the dashboard, but sent nowhere.",
            "Set SHUNTER_ALERT_URLS, or SHUNTER_EMAIL_URL and an email address for staff.",
        )
    latest = alerts.open_alerts().order_by("-last_at")[:_MOST_FINDINGS]
    for alert in latest:
        times = f" ({alert.count:,} like this)" if alert.count > 1 else ""
        yield warning(f"{alert.get_kind_display()}: {alert.message}{times}")
    if not latest:
        yield ok("No alert is open.")


def _storage() -> Iterator[Finding]:
    stored = disk_usage.measure()
    if stored.needs_period:
        yield warning(stored.summary, "Set a retention period in the admin's configuration.")
    else:
        yield ok(stored.summary)


_CHECKS: dict[str, Callable[[], Iterator[Finding]]] = {
    "migrations": lambda: iter([ok("All migrations are applied.")]),
    "dispatcher": _dispatcher,
    "workers": _workers,
    "alerts": _alerts,
    "storage": _storage,
}
