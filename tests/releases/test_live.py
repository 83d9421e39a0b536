"""Upgrading an installation that the last release's own code is running."""

import json
import os
import subprocess
from urllib.parse import urlsplit

import pytest

from benchmarks.visitor import Visitor
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from shunter.protocol.states import State
from shunter.protocol.wire import OUTDATED_DISPATCHER, OUTDATED_WORKER
from shunter_site.local.state import STATE_FILE
from tests.harness import eventually, needs
from tests.harness.process import PROJECT
from tests.releases.asking import WORKLOAD
from tests.releases.workload import add, split, stumble, total, wait_for_file

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

LAST_RELEASE = "9814125"  # the commit of 0.1.0
PACKAGES = ("jobs", "platform", "scheduler")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which a process runs the last release."""
    command = [needs.program("git"), "archive", LAST_RELEASE, *PACKAGES]
    archive = subprocess.run(command, cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip("This checkout lacks the history.")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return {"PYTHONPATH": os.pathsep.join(map(str, [*map(folder.joinpath, PACKAGES), PROJECT]))}


def run(site, *arguments, env=None):
    finished = site.python("-m", "shunter", *arguments, env=env)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def start_waiting(file):
    running = wait_for_file.submit(str(file))
    eventually(lambda: (running.info()["running"] or {}).get("progress"), 60)
    return running


def test_parts_of_two_releases_meet_and_no_job_is_lost(fresh_installation, old):
    site = fresh_installation
    site.env["SHUNTER_LOST_AFTER"] = "60"
    site.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    run(site, "manage", "migrate", env=old)
    site.env["SHUNTER_TOKEN"] = site.token
    old_parts = [site.dispatcher(old), site.web(old)]
    old_worker = site.worker(WORKLOAD, slots=3, cpus=8, env=old)

    with using(site.client):
        finished = [add.submit(a=1), split.submit(), stumble.submit(["raise"])]
        finished.append(add.options(start_at="2999-01-01T00:00Z").submit(a=0))
        finished[-1].cancel()
        eventually(lambda: not site.sql("SELECT FROM shunter_job WHERE finished_at IS NULL"), 60)
        running = start_waiting(site.home / "go")
        blocked = total.options(after=[finished[0], running]).submit()

        new_worker = site.worker(WORKLOAD, name="new", cpus=8, wait=False)
        new_worker.wait_for(lambda: OUTDATED_DISPATCHER in new_worker.log)
        assert not site.sql("SELECT FROM shunter_worker WHERE name = 'new'")

        old_worker.freeze()  # so that its offers are outstanding
        offered = add.submit_many({"a": a} for a in range(5))
        rejected = add.options(resources={"gpu": 1}).submit(a=7)
        eventually(lambda: rejected.state == "rejected", 60)
        assert {state for (state,) in site.sql("SELECT state FROM shunter_job")} == set(State)
        history = [(each.state, each.info()["result"], each.logs()) for each in finished]
        for part in old_parts:
            part.stop()

        site.web()
        for too_early in (site.cli("dispatcher"), site.cli("submit", "add", "a=1")):
            assert "shunter manage migrate" in too_early.stderr
            assert "Traceback" not in too_early.stderr
        run(site, "manage", "migrate")
        dispatcher = site.dispatcher()
        dispatcher.wait_for(lambda: "Leading" in dispatcher.log)
        old_worker.resume()

        assert list(offered.results(timeout=90)) == list(range(5))
        old_worker.wait_for(lambda: OUTDATED_WORKER in old_worker.log)
        (site.home / "go").touch()
        assert (running.result(60), blocked.result(60)) == (1, 2)
        assert "found" in running.logs()
        eventually(lambda: old_worker.exit_code == 0, 60)
        assert history == [(each.state, each.info()["result"], each.logs()) for each in finished]
        assert rejected.state == "rejected"

    latecomer = site.worker(WORKLOAD, name="late", env=old, wait=False)
    eventually(lambda: not latecomer.running, 60)
    assert OUTDATED_WORKER in latecomer.log
    assert not site.sql("SELECT FROM shunter_worker WHERE name = 'late'")
    [(alert,)] = site.sql("SELECT message FROM shunter_alert WHERE kind = 'version_mismatch'")
    assert "Upgrade the worker" in alert

    operator = Visitor(site, "operator", staff=True)
    for job in site.client.pages("jobs"):
        assert job["type"] in operator.get(f"/jobs/{job['id']}/")
    script = f"from {WORKLOAD} import add, total\n"
    script += (
        "print(total.options(after=add.submit_many([{'a': 4}, {'a': 5}])).submit().result(60))"
    )
    assert site.python("-c", script, env=old).stdout == "9\n"
    for command in (["list"], ["workers"], ["report"], ["show", blocked.id], ["logs", running.id]):
        assert run(site, *command, env=old)
    assert "Traceback" not in dispatcher.log


def test_up_takes_over_the_folder_of_an_old_one_with_its_servers(fresh_installation, old):
    site = fresh_installation
    site.home.chmod(0o755)  # Under root, the servers run as other users.
    own = dict.fromkeys(name for name in site.env if name.endswith(("_URL", "_KEY")))

    def start(env):
        up = site.start("up", WORKLOAD, "--port", urlsplit(site.url).port, env=own | env)
        up.wait_for(lambda: "Shunter is up" in up.log, timeout=180)
        return up

    up = start(old)
    with using(HttpBackend(site.url, json.loads((site.home / STATE_FILE).read_bytes())["token"])):
        finished = add.submit(a=1)
        finished.wait(60)
        running = start_waiting(site.home / "go")
        blocked = total.options(after=[finished, running]).submit()
        up.stop()
        (site.home / "go").touch()
        up = start({})
        assert (finished.result(), running.result(90), blocked.result(60)) == (1, 2, 3)
    assert "Traceback" not in up.log
    up.stop()
