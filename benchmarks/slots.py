import json

import click

from benchmarks.contenders.ours import Shunter
from benchmarks.racing import race, runs_option, show
from tests.harness import Servers

SLOTS = 16
NAP_SECONDS = 0.1
JOBS = 2_000
SETTLING_SECONDS = 2  # in which it learns that these jobs need no CPU


def busy_share(site):
    shunter = Shunter(site)
    shunter.start_workers(slots=SLOTS)
    shunter.submit_many("nap", [{"seconds": NAP_SECONDS}] * JOBS)
    shunter.wait(JOBS)
    naps = [json.loads(result) for (result,) in site.sql("SELECT result FROM shunter_job")]
    since = min(start for start, _ in naps) + SETTLING_SECONDS
    until = max(start for start, _ in naps)  # the backlog is empty from here on
    busy = sum(max(0, min(end, until) - max(start, since)) for start, end in naps)
    return 100 * busy / (SLOTS * (until - since))


@click.command()
@runs_option
def command(runs):
    """How much of 16 slots' time goes to 100 ms jobs, while there is a backlog."""
    with Servers() as servers:
        show("Percent of slot time spent in jobs", race(servers, {"Shunter": busy_share}, runs))
