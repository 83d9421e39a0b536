"""What an operator sees of real workers and queues."""

import urllib3

from shunter.client.backend import using
from tests.harness import eventually
from tests.workloads.supervised import MIB, burn, echo, hold


def test_a_workers_load_and_health_and_each_queues_depth_are_shown(fresh_installation, tmp_path):
    site = fresh_installation
    site.dispatcher(env={"SHUNTER_LOST_AFTER": "4"})
    site.web()
    worker = site.worker(hold.__module__, slots=2, cpus=4)

    def shown():
        [record] = site.client.get("workers", ended=True)
        return record

    def metrics():
        login = {"Authorization": f"Bearer {site.token}"}
        return urllib3.request("GET", f"{site.url}/metrics", headers=login).data.decode()

    with using(site.client):
        hold.submit(str(tmp_path), mebibytes=150)
        burn.submit(600)
        eventually(lambda: shown()["memory_used"] > 150 * MIB and shown()["cpus_used"] > 0.1)
        assert (shown()["state"], shown()["slots_used"]) == ("alive", 2)
        echo.submit_many([{}] * 3)
        echo.options(group="night").submit_many([{}] * 2)
        echo.options(urgent=True).submit()
    depths = {"general": 3, "dedicated": 2, "urgent": 1}
    lines = {f'shunter_queued_jobs{{channel="{name}"}} {n}.0' for name, n in depths.items()}
    eventually(lambda: lines <= set(metrics().splitlines()))
    worker.kill()
    eventually(lambda: shown()["state"] == "lost")
