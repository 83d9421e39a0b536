"""A worker and its dispatcher do not grow, whatever their jobs and their broker do."""

import psutil
import pytest

from shunter.client.backend import using
from tests.harness import Proxy, eventually
from tests.workloads.supervised import MIB, act


def check_memory_levels_off(worker, dispatcher, fault, *, hundreds, **options):
    """Six batches, of which the first two warm up. Of each hundred jobs, 4 leak and 8 fail."""
    rows = [{"what": "leak" if n % 25 == 0 else "" if n % 10 else "raise"} for n in range(100)]
    parts, sizes = [psutil.Process(each.pid) for each in (worker, dispatcher)], []
    for number in range(6):
        batch = act.options(**options).submit_many(rows * hundreds)
        if number:
            eventually(lambda batch=batch: batch.counts["succeeded"])
            fault()
        counts = batch.wait(120)
        assert (counts["succeeded"], counts["failed"]) == (92 * hundreds, 8 * hundreds)
        sizes.append([each.memory_info().rss for each in parts])
        # Together the jobs leak more than this.
        assert max(each.memory_info().rss for each in parts[0].children(True)) < 200 * MIB
    assert sizes[-1][0] - sizes[1][0] < 10 * MIB
    assert sizes[-1][1] - sizes[1][1] < 20 * MIB
    assert "Traceback" not in worker.log


@pytest.mark.slow
def test_memory_levels_off_through_failures_leaks_and_cut_connections(installation, group):
    with Proxy(installation.broker_url) as line:
        env = {"SHUNTER_BROKER_URL": line.url}
        worker = installation.worker(act.__module__, group=group, env=env)

        def cut():
            line.cut()
            line.restore()

        dispatcher = installation.processes[0]
        check_memory_levels_off(worker, dispatcher, cut, hundreds=10, group=group)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_memory_levels_off_through_five_restarts_of_the_broker(own_servers):
    site = own_servers
    dispatcher = site.dispatcher()
    site.web()
    worker = site.worker(act.__module__)
    with using(site.client):
        check_memory_levels_off(worker, dispatcher, site.rabbitmq.restart, hundreds=17)
