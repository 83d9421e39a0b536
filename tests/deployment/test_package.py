"""The built wheel, installed without extras, and run far from this checkout.

PACKAGE names something else for pip to install in its place, such as an sdist or a git URL.
"""

import json
import os
import re
import subprocess
import sys

import pytest
import urllib3

from shunter_site.local.ports import LOOPBACK, free_port
from tests.harness import Running
from tests.harness.process import PROJECT, clean_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def shunter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    if not (package := os.environ.get("PACKAGE")):
        build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", folder]
        subprocess.run(build, cwd=PROJECT, check=True)
        [package] = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    install = ["install", "--quiet", "--constraint", PROJECT / "requirements.lock", package]
    subprocess.run([folder / "venv/bin/pip", *install], check=True)
    return folder / "venv/bin/shunter"


@pytest.fixture
def elsewhere(tmp_path):
    env = clean_environment() | {"SHUNTER_HOME": str(tmp_path / "home")}
    del env["PYTHONPATH"]
    return {"env": env, "cwd": tmp_path}


def output(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_the_demo_runs(shunter, elsewhere):
    assert "Deadlines missed" in output(shunter, "demo", **elsewhere)


def test_up_serves_pages_and_runs_the_example_that_needs_no_extra(shunter, elsewhere, tmp_path):
    port = free_port()
    site = f"http://{LOOPBACK}:{port}"
    up = Running([shunter, "up", f"--port={port}"], log_file=tmp_path / "log", **elsewhere)
    try:
        up.wait_for(lambda: "Press Ctrl-C" in up.log, 240)
        login = urllib3.request("GET", f"{site}/login/").data.decode()
        files = re.findall(r'"(/static/[^"]+)"', login)
        assert any(file.endswith(".css") for file in files)
        assert {urllib3.request("GET", site + file).status for file in files} == {200}
        assert "pip install 'shunter[examples]'" in up.log
        submit = ("submit", "etl.close_day", "--wait", "--json")
        assert json.loads(output(shunter, *submit, **elsewhere))["state"] == "succeeded"
    finally:
        up.stop()


def test_it_holds_every_file_of_its_packages(shunter):
    tracked = output("git", "ls-files", "jobs", "platform", "scheduler", cwd=PROJECT).splitlines()
    [installed] = shunter.parents[1].glob("lib/*/site-packages")
    assert [path for path in tracked if not (installed / path.partition("/")[2]).exists()] == []
