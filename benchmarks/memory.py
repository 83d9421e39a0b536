"""One worker with a small memory budget, and jobs of mixed sizes that declare nothing."""

import random
import time
from collections import Counter

import click
import psutil

from shunter.client.backend import using
from shunter.limits import MIB
from shunter.protocol.states import State
from tests.harness import Installation, Servers
from tests.workloads.supervised import allocate

BUDGET_MIB = 1024
SMALLEST_MIB, LARGEST_MIB = 20, 700
SAMPLE_SECONDS = 0.005
UNDER_WAY = (State.NEW, State.QUEUED, State.RUNNING)


def anonymous_memory(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - getattr(memory, "shared", 0)


def peak_of_jobs(fork_server: psutil.Process) -> int:
    """The most that job processes hold in a short while, beyond what they were forked with."""
    processes, inherited, peak = (
        fork_server.children(recursive=True),
        anonymous_memory(fork_server),
        0,
    )
    for _ in range(10):
        peak = max(peak, sum(max(0, anonymous_memory(each) - inherited) for each in processes))
        time.sleep(SAMPLE_SECONDS)
    return peak


@click.command("memory")
@click.option("--jobs", default=200, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=1, show_default=True)
def command(jobs: int, seed: int) -> None:
    """Run undeclared jobs of 20 to 700 MiB on a worker with 1 GiB. All must succeed."""
    draw = random.Random(seed)
    sizes = [draw.randint(SMALLEST_MIB, LARGEST_MIB) for _ in range(jobs)]
    with Servers() as servers, Installation(servers) as installation:
        installation.dispatcher()
        installation.web()
        # More CPUs than jobs could use, so that only memory keeps them apart.
        worker = installation.worker(
            allocate.__module__, slots=8, cpus=16, memory=f"{BUDGET_MIB}MiB"
        )
        main, fork_server, *_ = worker.family()
        own, peak = anonymous_memory(main) + anonymous_memory(fork_server), 0
        started = time.monotonic()
        with using(installation.client):
            batch = allocate.submit_many({"mebibytes": size, "seconds": 0.2} for size in sizes)
            while worker.running and any(map(batch.counts.get, UNDER_WAY)):
                peak = max(peak, *(peak_of_jobs(fork_server) for _ in range(10)))
            succeeded = batch.counts["succeeded"]
        seconds, stayed_up = time.monotonic() - started, worker.running
        records = installation.client.pages("jobs", batch=batch.id)
        outcomes = Counter(attempt["outcome"] for job in records for attempt in job["attempts"])
    click.echo(f"Succeeded      {succeeded} of {jobs}, in {seconds:.0f} s")
    click.echo(f"Memory stops   {outcomes['out_of_memory']}")
    click.echo(f"Peak           {peak / MIB:,.0f} MiB in job processes, of {BUDGET_MIB:,} MiB")
    click.echo(f"Worker's own   {own / MIB:,.0f} MiB")
    if succeeded < jobs or not stayed_up:
        raise click.ClickException("A job did not succeed." if stayed_up else "The worker died.")
