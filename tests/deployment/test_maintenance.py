"""Backup, restore, upgrade and PgBouncer, by the manual."""

import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from shunter import File
from shunter.client.backend import using
from shunter_site.local.ports import free_port, is_listening
from tests.deployment import manual
from tests.harness import Running, eventually
from tests.harness.needs import program
from tests.workloads.deployed import shout
from tests.workloads.marks import step_type as step

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MODULES = ("tests.workloads.marks", "tests.workloads.deployed")


def start(installation, **worker):
    return installation.dispatcher(), installation.web(), installation.worker(*MODULES, **worker)


def starts(folder):
    marks = (folder / "marks").read_text().splitlines() if (folder / "marks").exists() else []
    return [line.split()[1] for line in marks if line.startswith("start")]


def test_after_a_restore_on_new_servers_every_unfinished_job_completes(
    fresh_installation, own_servers, tmp_path
):
    old, new, folder = fresh_installation, own_servers, str(tmp_path)
    processes = start(old)
    with using(old.client):
        done = step.submit(folder, "done")
        done.result(60)
        running = step.submit(folder, "running", hold=True)
        eventually(lambda: "running" in starts(tmp_path))
        queued = step.submit_many({"folder": folder, "name": f"queued{n}"} for n in range(20))
        with_file = shout.submit(File.new("a.txt", "kept"))
        blocked = step.options(after=[running, queued]).submit(folder, "blocked")
        assert [job.state for job in (running, with_file, blocked)] == ["running", "queued", "new"]
    manual.follow("Back up", old, tmp_path)
    with using(old.client):
        lost_batch = step.submit_many([{"folder": folder, "name": "lost"}])
        lost = step.submit(folder, "lost")
    for process in processes:
        process.kill()

    new.sql("CREATE DATABASE restored")
    new.database_url = new.postgres.url("restored")
    new.env |= {"SHUNTER_DATABASE_URL": new.database_url, "SHUNTER_LOST_AFTER": "6"}
    manual.follow("Restore", new, tmp_path)
    (tmp_path / "running").touch()
    start(new)

    assert new.client.wait(blocked.id, 120)["state"] == "succeeded"
    assert new.client.wait(with_file.id, 60)["result"]["text"] == "KEPT"
    assert new.sql("SELECT state, count(*) FROM shunter_job GROUP BY 1") == [("succeeded", 24)]
    assert (starts(tmp_path).count("done"), starts(tmp_path).count("running")) == (1, 2)
    with using(new.client):
        later = step.submit(folder, "later")
        assert later.id > lost.id
        assert step.submit_many([{"folder": folder, "name": "later"}]).id > lost_batch.id
        assert step.submit(folder, "later").id == later.id + 2


def test_an_upgrade_neither_stops_nor_repeats_a_job(fresh_installation, tmp_path):
    site, folder = fresh_installation, str(tmp_path)
    dispatcher, web, worker = start(site, release="1")
    with using(site.client):
        long = step.submit(folder, "long", hold=True)
        eventually(lambda: starts(tmp_path))
        waiting = step.submit(folder, "waiting")
        manual.follow("Upgrade", site, tmp_path)
        assert site.cli("manage", "migrate", "--check").returncode == 0
        site.dispatcher()
        assert dispatcher.stop() == 0
        web.stop()
        site.web()
        site.worker(*MODULES, release="2")
        worker.send_signal(15)
        waiting.result(60)
        (tmp_path / "long").touch()
        assert long.result(60)["attempt"] == 1
    assert worker.wait(60) == 0
    assert starts(tmp_path) == ["long", "waiting"]


@pytest.fixture
def pooled(fresh_installation):
    """The site and the dispatcher reach Postgres only through PgBouncer."""
    pgbouncer, site, port = program("pgbouncer"), fresh_installation, free_port()
    direct = urlsplit(site.database_url)
    settings = (
        manual.block("PgBouncer").replace("6432", str(port)).replace("5432", str(direct.port))
    )
    settings = settings.replace("dbname=shunter", f"dbname={direct.path[1:]}")
    # Few server connections, used in turn, so that state left in a session is soon missed.
    settings += "default_pool_size = 4\nserver_round_robin = 1\nunix_socket_dir =\n"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # It refuses to run as root.
        (folder / "pgbouncer.ini").write_text(settings.replace("/etc/pgbouncer", name))
        (folder / "userlist.txt").write_text(f'"{direct.username}" "{direct.password}"\n')
        command = [pgbouncer, folder / "pgbouncer.ini"]
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        process = Running(command, env={}, log_file=site.home / "pgbouncer.log", **user)
        site.processes.append(process)
        process.wait_for(lambda: is_listening(port))
        login = f"{direct.username}:{direct.password}"
        site.env["SHUNTER_DATABASE_URL"] = f"postgresql://{login}@127.0.0.1:{port}/shunter"
        yield site


def test_everything_works_through_transaction_pooling(pooled, tmp_path):
    dispatcher, web, _ = start(pooled, slots=2)
    rows = "".join(f"{tmp_path},row{n}\n" for n in range(300))
    (tmp_path / "rows.csv").write_text(f"folder,name\n{rows}")
    upload = pooled.cli("upload", tmp_path / "rows.csv", "--type", "step", "--wait")
    assert upload.returncode == 0, upload.stderr
    export = pooled.cli("export", upload.stdout.strip(), "-o", tmp_path / "results.csv")
    assert export.returncode == 0, export.stderr
    assert (tmp_path / "results.csv").read_text().count("succeeded") == 300
    with using(pooled.client):
        assert shout.submit(File.new("a.txt", "pooled")).result(60)["text"] == "POOLED"
    assert '"error"' not in dispatcher.log + web.log
    assert "Postgres failed" not in dispatcher.log
