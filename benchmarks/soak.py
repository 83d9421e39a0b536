"""As many jobs as it will take, for a long time, with pruning on. Everything should level off."""

import time
from statistics import fmean

import click

from benchmarks import usage
from benchmarks.racing import compare, logs_on_failure
from shunter.client.backend import using
from tests.harness import Installation, Servers
from tests.workloads.supervised import act, echo

SAMPLES = 20  # a job is kept for as long as one of them takes
PACKED, UNPACKED, SINGLE, FAILING = 2_000, 40, 5, 5

_SIZES = """
    SELECT sum(pg_table_size(relid))::float / 2 ^ 20, sum(pg_indexes_size(relid))::float / 2 ^ 20,
        sum(n_dead_tup)::float, (SELECT count(*) FROM shunter_job)
    FROM pg_stat_user_tables
"""
_LARGEST = """
    SELECT relname, pg_table_size(relid) / 2 ^ 20, pg_indexes_size(relid) / 2 ^ 20, autovacuum_count
    FROM pg_stat_user_tables ORDER BY pg_total_relation_size(relid) DESC LIMIT 6
"""


def one_round():
    """Over HTTP, so that the site works too. Returns how many jobs ended."""
    unpacked = act.options(rerun_if_lost=False)
    batches = [
        (echo.submit_many({"value": n} for n in range(PACKED)), "succeeded", PACKED),
        (unpacked.submit_many([{"what": "print", "text": "a"}] * UNPACKED), "succeeded", UNPACKED),
        (act.submit_many([{"what": "raise", "text": "meant"}] * FAILING), "failed", FAILING),
    ]
    for number in range(SINGLE):
        assert echo.submit(value=number).result(120) == number
    for batch, state, count in batches:
        assert batch.wait(120)[state] == count
    return PACKED + UNPACKED + SINGLE + FAILING


def sample(site, parts, seconds):
    began, ended = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        ended += one_round()
    rate = ended / (time.monotonic() - began)
    sizes = zip(
        ("tables MiB", "indexes MiB", "dead rows", "jobs kept"), *site.sql(_SIZES), strict=True
    )
    memory = {f"{name} MiB": usage.mebibytes(part) for name, part in parts.items()}
    return {"jobs a second": rate} | memory | dict(sizes)


def means(samples):
    return {key: fmean(each[key] for each in samples) for key in samples[0]}


@click.command()
@click.option("--minutes", default=20.0, show_default=True)
def command(minutes):
    """Memory, table and index sizes and throughput over time, with pruning on."""
    seconds = 60 * minutes / SAMPLES
    with Servers() as servers, Installation(servers) as site, logs_on_failure(site):
        site.django(
            "from shunter_jobs.models import Config\n"
            f"Config(1, retention_days={seconds / 86_400}).save()"
        )
        parts = {"dispatcher": site.dispatcher(), "web": site.web(), "flower": site.flower()}
        parts["worker"] = site.worker(echo.__module__, slots=2)
        watched = parts | {"RabbitMQ": site.rabbitmq}
        samples, began = [], time.monotonic()
        with using(site.client):
            for number in range(SAMPLES):
                samples.append(figures := sample(site, watched, seconds))
                if not number:
                    click.echo("  ".join(["minute", *figures]))
                cells = [f"{value:>{len(key)},.0f}" for key, value in figures.items()]
                click.echo("  ".join([f"{(time.monotonic() - began) / 60:6.1f}", *cells]))
        assert all(part.running for part in parts.values())
        for name, table, indexes, vacuums in site.sql(_LARGEST):
            click.echo(f"  {name:<24}{table:7.1f} MiB, indexes {indexes:7.1f}, {vacuums} vacuums")
    quarter = SAMPLES // 4
    quarters = {"last": samples[-quarter:], "second": samples[quarter : 2 * quarter]}
    compare("Mean of a quarter", {name: means(each) for name, each in quarters.items()})
