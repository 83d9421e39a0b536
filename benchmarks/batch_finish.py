"""How far the expected finish on a batch's page is from its real finish."""

import os
import random
import re
import time
from datetime import datetime
from statistics import median, quantiles

import click

from benchmarks.racing import logs_on_failure
from benchmarks.visitor import Visitor
from shunter import job
from tests.harness import Installation, Servers

CASES = ("mixed priorities", "a rate limit", "a slow worker", "all three")
SECONDS = 40  # that a batch takes, very roughly
PAUSE = 1.0  # between looks at a page

_SUBMIT = """
from msgspec import Raw, json
from shunter.protocol.options import parse_options
from shunter.protocol.spec import Submission
from shunter_jobs.models import Batch
from shunter_jobs.services.submission import submit_batch
for type, jobs in {batches!r}:
    rows = (
        Submission(type=type, arguments=[Raw(json.encode(args))], options=parse_options(options))
        for args, options in jobs
    )
    print(submit_batch(rows, Batch()).pk)
"""


# Each batch has a type of its own, so that nothing is learned from the others.
@job(name=os.environ.get("NAP_TYPE", "nap"))
def nap(seconds: float) -> None:
    time.sleep(seconds * float(os.environ["NAP_SLOWDOWN"]))


def _prepare(site, seed, case):
    """Start the case's workers, and draw its jobs."""
    rng, group = random.Random(f"{seed} {case}"), f"case-{seed}-{CASES.index(case)}"
    mixed, limited, slow = (case in (each, "all three") for each in CASES[:3])
    workers = [(rng.randint(2, 3), 1), *([(rng.randint(1, 3), rng.uniform(3, 8))] if slow else [])]
    for slots, slowdown in workers:
        env = {"NAP_TYPE": group, "NAP_SLOWDOWN": slowdown}
        site.worker(__name__, group=group, slots=slots, cpus=slots, env=env)
    typical = rng.uniform(0.15, 0.6)
    per_second = sum(slots / slowdown for slots, slowdown in workers) / typical
    options = {"group": group}
    if limited:
        period = rng.choice([1, 2, 5])
        starts = max(round(per_second * period * rng.uniform(0.2, 0.7)), 1)
        options |= {"limit_key": group, "rate": f"{starts}/{period}s"}
        per_second = starts / period
    priorities = rng.sample(range(1, 11), rng.randint(2, 4) if mixed else 1)
    spread = rng.uniform(0.1, 0.7)
    return group, [
        (
            {"seconds": typical * rng.lognormvariate(-(spread**2) / 2, spread)},
            options | {"priority": rng.choice(priorities)},
        )
        for _ in range(round(SECONDS * per_second))
    ]


def errors(site, seeds):
    """At each look from a tenth of the way on, the error as a share of the time left."""
    cases = [(seed, case) for case in CASES for seed in seeds]
    site.dispatcher()
    site.web()
    visitor = Visitor(site, "operator", staff=True)
    batches = [_prepare(site, seed, case) for seed, case in cases]
    script = site.home / "submit.py"
    script.write_text(_SUBMIT.format(batches=batches))
    ids = site.django(f"exec(open({str(script)!r}).read())").split()
    looks, under_way = {id: [] for id in ids}, set(ids)
    while under_way:
        time.sleep(PAUSE)
        for id in sorted(under_way):
            page = visitor.get(f"/batches/{id}/")
            percent = int(re.search(r'have ended" aria-valuenow="(\d+)', page)[1])
            shown = re.search(r'Expected to finish <time datetime="([^"]+)', page)
            if percent == 100:
                under_way.remove(id)
            elif percent >= 10:  # With no forecast, the page is wrong by all the time left.
                now = time.time()
                looks[id].append(
                    (now, datetime.fromisoformat(shown[1]).timestamp() if shown else now)
                )
    found = {}
    for case, id in zip(cases, ids, strict=True):
        [(end,)] = site.sql("SELECT max(finished_at) FROM shunter_job WHERE batch_id = %s", [id])
        end = end.timestamp()
        found[case] = [(said - end) / (end - at) for at, said in looks[id] if at < end]
    return found


@click.command()
@click.option(
    "--seed", "seeds", multiple=True, type=int, default=[101, 102, 103], show_default=True
)
def command(seeds):
    """The error of a batch's expected finish, from a tenth of the way on. Its jobs only sleep."""
    with Servers(durable=False) as servers, Installation(servers) as site, logs_on_failure(site):
        for (seed, case), signed in errors(site, seeds).items():
            sizes = [abs(error) for error in signed]
            click.echo(
                f"{case:<17} seed {seed}: median {median(sizes):4.0%}, "
                f"90th percentile {quantiles(sizes, n=10)[-1]:4.0%}, {len(sizes)} looks"
            )
