"""The kernel may kill a whole container for one job's memory. Here the test plays the kernel."""

import pytest

from shunter.client.backend import using
from shunter.limits import MIB
from shunter.protocol.retry_policy import LOSSES_IN_COMPANY, Placement, RetryCounters, decide
from shunter.protocol.spec import Options
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End
from tests.harness import eventually
from tests.workloads.supervised import hold


@pytest.mark.slow
def test_jobs_of_a_worker_lost_while_short_of_memory_run_apart_with_more(
    fresh_installation, tmp_path
):
    site = fresh_installation
    site.env["SHUNTER_LOST_AFTER"] = "4"
    dispatcher = site.dispatcher()
    site.web()

    def start_worker():
        return site.worker(hold.__module__, slots=4, cpus=8, memory="400MiB")

    def reserved_for(handle):
        rows = site.sql("SELECT memory FROM shunter_grant WHERE %s = ANY(job_ids)", [handle.id])
        return [memory // MIB for (memory,) in rows]

    worker = start_worker()
    with using(site.client):
        small = hold.options(memory="64MiB")
        neighbour = small.submit(str(tmp_path), "neighbour")
        eventually((tmp_path / "neighbour.started").exists)
        [at_first] = reserved_for(neighbour)
        hog = small.submit(str(tmp_path), "hog", mebibytes=320)
        eventually((tmp_path / "hog.started").exists)
        eventually(lambda: site.sql("SELECT FROM shunter_worker WHERE last_status ~ 'shortage'"))
        dispatcher.stop()  # What the worker said must outlast a takeover.
        worker.kill()
        site.dispatcher()
        eventually(lambda: hog.state == neighbour.state == "queued")

        start_worker(), start_worker()
        eventually(lambda: hog.state == neighbour.state == "running")
        assert reserved_for(hog) == [400]
        assert 2 * at_first <= reserved_for(neighbour)[0] < 400
        assert len(site.sql("SELECT DISTINCT worker_id FROM shunter_grant")) == 2
        (tmp_path / "go").touch()
        for handle in (hog, neighbour):
            assert handle.wait(30) == "succeeded"
            lost, _ = handle.info()["attempts"]
            assert "short of memory" in lost["error"]


def test_a_job_that_keeps_losing_its_worker_without_warning_gets_one_to_itself():
    placement = Placement(reserved_memory=100, worker_memory=1000)
    counters, least = RetryCounters(), []
    for _ in range(LOSSES_IN_COMPANY):
        counters = decide(End(1, Outcome.LOST, 0, 1), Options(), counters, placement).counters
        least.append(counters.least_memory)
    assert least == [0, 0, 1000]
