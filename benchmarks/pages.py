"""Every page and list over HTTP, with a long history beside a short one."""

import re
import time
from contextlib import ExitStack, contextmanager
from statistics import median

import click

from benchmarks.contenders import shunter_types
from benchmarks.racing import compare
from benchmarks.visitor import Visitor
from tests.harness import Installation, Servers

BATCH = 1_000
FILTERS = [
    *("", "?state=failed", "?state=succeeded", "?state=cancelled", "?type=nap", "?type=bulky"),
    *("?search=nowhere", "?since=1h", "?group=none", "?batch=1", "?cursor=500"),
]
LISTS = [f"{path}{query}" for path in ("/", "/api/v1/jobs") for query in FILTERS]
OF_A_USER = [
    *("/jobs/500/", "/jobs/cancel/", "/jobs/retry/", "/jobs/change/", "/batches/", "/batches/1/"),
    *("/batches/1/?state=failed", "/submit/", "/submit/nothing/", "/upload/", "/notifications/"),
    *("/account/", "/status/", "/api/v1/jobs/500", "/api/v1/batches", "/api/v1/batches/1"),
    *("/api/v1/batches/1/results", "/api/v1/types", "/api/v1/estimates"),
]
OF_STAFF = [
    *("/dashboard/", "/dashboard/?window=30d", "/dashboard/what-if/", "/metrics", "/admin/"),
    *("/api/v1/workers", "/api/v1/report?since=24h", "/api/v1/report?since=30d"),
    *(
        f"/admin/shunter/job/{query}"
        for query in ("?state=succeeded", "?state=failed", "?state=queued", "?type=bulky")
    ),
    *(
        "/admin/shunter/job/?q=nowhere",
        "/admin/shunter/job/?p=20",
        "/admin/shunter/job/500/change/",
    ),
]

# Thirty days, with half of the jobs in batches. The oldest few are all that "rare" owns.
_FILL = f"""
    INSERT INTO shunter_job (type, args, owner_id, batch_id, state, attempts_ended, result, error,
                             created_at, ready_at, started_at, finished_at)
    SELECT (ARRAY['nothing', 'nap', 'short', 'long'])[1 + mod(n, 4)], '{{"number":' || n || '}}',
        CASE WHEN n <= 100 THEN %(rare)s ELSE %(busy)s END,
        CASE WHEN n > 100 AND mod(n, 2) = 0 THEN 1 + (n - 101) / {2 * BATCH} END,
        CASE WHEN failed THEN 'failed' ELSE 'succeeded' END, 1,
        CASE WHEN NOT failed THEN n::text END, CASE WHEN failed THEN 'KeyError: ' || n ELSE '' END,
        at, at, at + wait, at + wait + '1s'
    FROM generate_series(1, %(count)s) n, LATERAL (
        SELECT mod(n, 97) = 0, mod(n, 20) * interval '1s',
            now() - interval '1 min' - interval '720h' * (1 - n::float / %(count)s)
    ) derived(failed, wait, at)
"""
_FILL_THE_REST = """
    INSERT INTO shunter_attempt (job_id, number, worker_id, outcome, started_at, finished_at,
                                 seconds, expected_seconds, cpus, memory, error, traceback)
    SELECT id, 1, (SELECT id FROM shunter_worker), state, started_at, finished_at,
        1, 1, 1, 1, error, ''
    FROM shunter_job;
    INSERT INTO shunter_batch (id, owner_id, name, total, idempotency_key, fingerprint, notify,
                               created_at, finished_at)
    SELECT batch_id, min(owner_id), '', count(*), '', '', false, min(created_at), max(finished_at)
    FROM shunter_job WHERE batch_id IS NOT NULL GROUP BY batch_id ORDER BY batch_id
"""
_ROLL_UP = """
from shunter_site.startup import setup_django; setup_django()
from shunter_jobs.monitoring.rollup import roll_up; roll_up()
"""


@contextmanager
def indexing_afterwards(site):
    """Building an index takes a fraction of the time that keeping it up does."""
    indexes = site.sql(
        "SELECT indexname, indexdef FROM pg_indexes "
        "WHERE tablename = 'shunter_job' AND indexname NOT LIKE '%pkey'"
    )
    site.sql(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    yield
    site.sql(";".join(["SET maintenance_work_mem = '512MB'", *(made for _, made in indexes)]))


def furnish(site, count):
    """Give it a history, and return who visits it."""
    dispatcher = site.dispatcher()
    site.worker(shunter_types.__name__).stop()
    dispatcher.stop()
    site.web()
    visitors = {name: Visitor(site, name, name == "staff") for name in ("busy", "rare", "staff")}
    site.sql("UPDATE shunter_jobtype SET public = true")
    owners = dict(site.sql("SELECT username, id FROM auth_user"))
    with indexing_afterwards(site):
        site.sql(_FILL, owners | {"count": count})
        site.sql(_FILL_THE_REST)
    site.sql("VACUUM ANALYZE")
    site.python("-c", _ROLL_UP, timeout=None, check=True)
    return visitors


def visits(staff):
    admin_lists = sorted(set(re.findall(r'href="(/admin/\w+/\w+/)"', staff.get("/admin/"))))
    yield from (("busy", path) for path in LISTS + OF_A_USER)
    yield from (("rare", path) for path in ("/", "/?state=failed", "/?type=nap", "/api/v1/jobs"))
    yield from (("staff", path) for path in [*LISTS, "/batches/", *OF_STAFF, *admin_lists])


def milliseconds(visitor, path):
    began = time.perf_counter()
    visitor.get(path)
    return 1000 * (time.perf_counter() - began)


@click.command()
@click.option("--long", default=5_000_000, show_default=True, type=click.IntRange(1_000))
@click.option("--short", default=50_000, show_default=True, type=click.IntRange(1_000))
@click.option("--runs", default=5, show_default=True, help="Of each page, after one to warm up.")
def command(long, short, runs):
    """Each page, admin list and API list, with many finished jobs and with few. Worst last."""
    # Only the filling writes, and it is not timed.
    with Servers(durable=False) as servers, ExitStack() as stack:
        sites = [furnish(stack.enter_context(Installation(servers)), n) for n in (long, short)]
        times = {}
        for who, path in visits(sites[0]["staff"]):
            pairs = [[milliseconds(site[who], path) for site in sites] for _ in range(runs + 1)]
            times[f"{who:<6}{path}"] = [median(each) for each in zip(*pairs[1:], strict=True)]
    ranked = sorted(times, key=lambda page: times[page][0] / times[page][1])
    columns = enumerate((long, short))
    compare("Milliseconds", {f"{n:,}": {p: times[p][at] for p in ranked} for at, n in columns})
