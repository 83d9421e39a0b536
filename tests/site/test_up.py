"""`shunter up`, as someone at a terminal uses it."""

import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import urllib3

from shunter.instance import saved_settings
from shunter_site.local.ports import free_port
from tests.harness import Running, eventually
from tests.harness.process import clean_environment

MODULE = """
import os, time
from shunter import job

@job
def hold():
    open("held", "w").close()
    while os.path.exists("held"):
        time.sleep(0.02)

@job
def double(number: int) -> int:
    return 2 * number
"""


class Terminal:
    """A private folder with a space in its name, holding a job module and Shunter's home."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="shunter up "))
        (self.folder / "sums.py").write_text(MODULE)
        self.home = self.folder / "my data"
        self.env = clean_environment() | {"SHUNTER_HOME": str(self.home), "SHUNTER_LOST_AFTER": "6"}
        self.options = {"cwd": self.folder}
        self.python = sys.executable
        self.started = []

    def leave_root(self):
        account = pwd.getpwnam("nobody")
        os.chown(self.folder, account.pw_uid, account.pw_gid)
        self.options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self.env["HOME"] = str(self.folder)
        # Root's own Python may live in its home, so lend our packages to the system's.
        self.python = f"/usr/bin/python3.{sys.version_info.minor}"
        packages = [path for path in sys.path if not path.startswith(f"{sys.base_prefix}/")]
        self.env["PYTHONPATH"] = os.pathsep.join(packages)
        if not Path(self.python).exists() or self.run("--version").returncode:
            pytest.skip("Only root can run this clone")

    def up(self, *arguments):
        process = Running(
            [self.python, "-m", "shunter", "up", *arguments],
            env=self.env,
            log_file=self.folder / "up.log",
            **self.options,
        )
        self.started.append(process)
        process.wait_for(lambda: "Press Ctrl-C" in process.log, timeout=170)
        return process

    def run(self, *arguments):
        command = [self.python, "-m", "shunter", *arguments]
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=90, **self.options
        )

    def double(self, number):
        """Run the job, and return its record."""
        eventually(lambda: "sums.double" in self.run("types", "--json").stdout, timeout=60)
        finished = self.run("submit", "sums.double", f"number={number}", "--wait", "--json")
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    for process in terminal.started:
        print(process.log)
        process.stop(grace=30)
    shutil.rmtree(terminal.folder)


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def part(up, word):
    """The child of `up` that has this word in its name or command."""
    for child in alive(psutil.Process(up.pid).children()):
        if word == child.name() or word in child.cmdline():
            return child
    return None


def refusal(finished):
    assert finished.returncode == 2, finished.stderr
    [line] = finished.stderr.splitlines()
    return line


def test_runs_a_job_in_private_and_leaves_nothing_after_ctrl_c(terminal):
    up = terminal.up("sums", f"--port={free_port()}")
    assert terminal.double(21)["result"] == 42

    family = up.family()
    pids = {process.pid for process in family}
    listeners = [
        connection.laddr
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    ]
    assert len(listeners) >= 5  # the site, Flower, AMQP, Erlang's distribution and port mapper
    assert {address.ip for address in listeners} <= {"127.0.0.1", "::1"}
    assert "SHUNTER_DATABASE_URL" not in part(up, "worker").environ()
    for path in (terminal.folder, terminal.home, *terminal.home.iterdir()):
        assert path.stat().st_mode & 0o077 == 0, path

    settings = saved_settings(terminal.home)
    flower = urllib3.util.parse_url(settings["SHUNTER_FLOWER_URL"])
    workers = f"http://{flower.host}:{flower.port}/flower/api/workers"
    login = urllib3.make_headers(basic_auth=flower.auth)
    assert urllib3.request("GET", workers).status == 401
    assert urllib3.request("GET", workers, headers=login).status == 200

    assert f"already running in {terminal.home}, at {settings['SHUNTER_URL']}" in refusal(
        terminal.run("up")
    )

    os.killpg(up.pid, signal.SIGINT)
    assert up.wait(timeout=60) == 0
    assert eventually(lambda: not alive(family), timeout=5)
    assert "Traceback" not in up.log


@pytest.mark.slow
def test_an_ordinary_user_keeps_their_data_through_dead_parts_and_kill_9(terminal):
    if os.geteuid() == 0:
        terminal.leave_root()
    up = terminal.up("sums", f"--port={free_port()}")
    password = re.search(r"operator / (\S+)", up.log)[1]
    settings = saved_settings(terminal.home)

    victims = {word: part(up, word) for word in ("postgres", "beam.smp", "web", "dispatcher")}
    for victim in victims.values():
        victim.kill()
    eventually(lambda: not alive(victims.values()))
    first = terminal.double(1)

    family = up.family()
    up.send_signal(signal.SIGKILL)
    eventually(lambda: not alive(family))

    again = terminal.up("--no-worker")
    assert json.loads(terminal.run("show", str(first["id"]), "--json").stdout)["result"] == 2
    assert saved_settings(terminal.home) == settings
    assert password not in again.log + (terminal.home / "secrets.json").read_text()
    check = "from django.contrib.auth import authenticate as a; print(a(username=%r, password=%r))"
    signed_in = terminal.run("manage", "shell", "-v0", "-c", check % ("operator", password))
    assert signed_in.stdout == "operator\n"


@pytest.mark.slow
def test_an_edit_is_loaded_even_after_a_slip_and_cuts_no_job_short(terminal, fresh_installation):
    terminal.env["SHUNTER_DATABASE_URL"] = fresh_installation.database_url
    terminal.env["SHUNTER_BROKER_URL"] = fresh_installation.broker_url
    up = terminal.up("sums", f"--port={free_port()}")
    assert terminal.double(1)["result"] == 2

    held = json.loads(terminal.run("submit", "sums.hold", "--json").stdout)["id"]
    eventually((terminal.folder / "held").exists)

    (terminal.folder / "sums.py").write_text("import rates")
    up.wait_for(lambda: "No module named 'rates'" in up.log)
    assert terminal.double(1)["result"] == 2
    (terminal.folder / "rates.py").write_text("RATE = 3")
    (terminal.folder / "sums.py").write_text("import rates" + MODULE.replace("2 *", "rates.RATE *"))
    eventually(lambda: terminal.double(1)["result"] == 3, timeout=60)

    (terminal.folder / "held").unlink()
    record = json.loads(terminal.run("wait", str(held), "--json").stdout)
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["succeeded"]

    assert "There is no job 999" in refusal(terminal.run("show", "999"))
    up.stop()
    assert "Not Found" not in up.log
    assert "is not running" in refusal(terminal.run("list"))


def test_given_addresses_replace_the_private_servers(terminal, fresh_installation):
    terminal.env["SHUNTER_DATABASE_URL"] = fresh_installation.database_url
    terminal.env["SHUNTER_BROKER_URL"] = fresh_installation.broker_url
    up = terminal.up("--no-reload", f"--port={free_port()}")
    assert fresh_installation.sql("SELECT username FROM auth_user") == [("operator",)]
    assert not {"postgres", "beam.smp"} & {process.name() for process in up.family()}
    # With no module, it loads the examples, and they start nothing by themselves.
    types = "SELECT DISTINCT split_part(name, '.', 1) FROM shunter_jobtype"
    eventually(lambda: {("etl",), ("prices",), ("texts",)} <= set(fresh_installation.sql(types)))
    assert fresh_installation.sql("SELECT FROM shunter_schedule") == []


def test_an_unreachable_database_is_one_line(terminal, fresh_installation):
    terminal.env["SHUNTER_DATABASE_URL"] = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"
    terminal.env["SHUNTER_BROKER_URL"] = fresh_installation.broker_url
    line = refusal(terminal.run("up", f"--port={free_port()}"))
    assert "Check SHUNTER_DATABASE_URL" in line
    assert "hunter2" not in line


def test_data_of_another_postgres_version_is_not_opened(terminal):
    data = terminal.home / "postgres" / "data"
    data.mkdir(parents=True)
    (data / "PG_VERSION").write_text("99\n")
    assert "secrets.json is missing" in refusal(terminal.run("up", f"--port={free_port()}"))
    (terminal.home / "secrets.json").write_text("{}")
    assert "needs Postgres 99" in refusal(terminal.run("up", f"--port={free_port()}"))
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]


def test_a_bad_module_is_refused_before_anything_starts(terminal):
    (terminal.folder / "broken.py").write_text("print('loading')\n1 / 0\n")
    assert "Cannot import broken: ZeroDivisionError" in refusal(terminal.run("up", "broken"))
    assert not terminal.home.exists()


def test_a_taken_port_is_refused(terminal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1:{port}" in refusal(terminal.run("up", f"--port={port}"))


def test_a_home_that_is_a_file_is_refused(terminal):
    terminal.home.touch()
    assert f"Cannot use {terminal.home}" in refusal(terminal.run("up"))
