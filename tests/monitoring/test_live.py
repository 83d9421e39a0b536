"""The command line, the watchdog and the periodic tasks, with every part real."""

import json

import pytest
import urllib3

from shunter.client.backend import using
from shunter_site.local.instance import SITE_ONLY
from tests.harness import Proxy, eventually
from tests.workloads import everyday


def doctor(installation, *arguments, env=None):
    """The exit status, and the findings that are not fine."""
    finished = installation.cli("doctor", "--json", *arguments, env=env)
    assert "Traceback" not in finished.stderr
    findings = json.loads(finished.stdout)
    failures = {
        f["check"]: f"{f['message']} {f['fix']}" for f in findings if f["status"] == "failed"
    }
    assert finished.returncode == bool(failures)
    return failures


@pytest.mark.slow
def test_a_day_of_work_is_reported_checked_and_pruned(fresh_installation):
    site = fresh_installation
    site.dispatcher()
    site.web()
    site.worker("tests.workloads.everyday")
    with using(site.client):
        everyday.add.submit_many({"a": n} for n in range(10)).wait(30)
        assert doctor(site) == {}
        everyday.add.options(group="gpu").submit(a=1)

    assert "--group gpu" in doctor(site, "--only=workers")["workers"]
    table = site.cli("report", "--since=2h", "--split=1h").stdout
    assert ["Jobs", "0", "10"] in [line.split() for line in table.splitlines()]
    replayed = json.loads(site.cli("simulate", "--since=1h", "--policy=fifo", "--json").stdout)
    assert replayed[0]["jobs"] == 10

    site.sql("INSERT INTO shunter_config VALUES (1, 'smart', 1, 1, 1, 1000, 0)")
    eventually(lambda: site.sql("SELECT state FROM shunter_job") == [("queued",)])
    [report] = json.loads(site.cli("report", "--json").stdout)
    assert (report["measures"]["jobs"], report["exact"]) == (10, False)


def test_doctor_counts_each_group_that_a_worker_serves(fresh_installation):
    site = fresh_installation
    site.dispatcher()
    site.web()
    site.worker("tests.workloads.everyday", group="mail,reports")
    site.client.post("pause", {"group": "reports"})
    site.client.post("pause", {"group": "mail"})
    with using(site.client):
        everyday.add.options(group="reports").submit(a=1)
    found = site.cli("doctor", "--only=workers")
    assert (found.returncode, "resume --group reports" in found.stdout) == (0, True)


@pytest.mark.slow
def test_the_site_reports_a_missing_dispatcher_and_database_unvisited(fresh_installation, hook):
    site = fresh_installation
    with Proxy(site.database_url) as postgres:
        env = {"SHUNTER_DATABASE_URL": postgres.url, "SHUNTER_LOST_AFTER": "1"}
        site.web(env=env | {"SHUNTER_ALERT_URLS": hook.url})
        eventually(lambda: hook.received)
        assert "No dispatcher is running" in hook.received[0]["message"]
        eventually(lambda: site.sql("SELECT id FROM shunter_alert WHERE sent_at IS NOT NULL"))

        postgres.cut()
        failures = doctor(site, "--only=postgres", env=env)
        assert "Start Postgres" in failures["postgres"]
        assert urllib3.request("GET", f"{site.url}/healthz?live").status == 200
        eventually(lambda: len(hook.received) == 2, timeout=60)
        assert "no database" in hook.received[1]["title"]


@pytest.mark.slow
def test_doctor_on_a_workers_machine_names_what_ails_the_broker(own_servers):
    env = dict.fromkeys([*SITE_ONLY, "SHUNTER_URL"])
    assert doctor(own_servers, env=env) == {}
    wrong = {"SHUNTER_BROKER_URL": own_servers.broker_url.replace("@", "-mistyped@")}
    refusal = doctor(own_servers, env=env | wrong)["broker"]
    assert "refuses this login" in refusal
    assert "mistyped" not in refusal
    own_servers.rabbitmq.memory_alarm(True)
    eventually(lambda: "alarm" in doctor(own_servers, env=env).get("broker", ""))
    own_servers.rabbitmq.kill()
    assert "cannot be reached" in doctor(own_servers, env=env)["broker"]


def test_doctor_names_bad_settings_and_missing_migrations(fresh_installation):
    site = fresh_installation
    assert "SHUNTER_BROKER_URL" in doctor(site, env={"SHUNTER_BROKER_URL": "rabbit"})["settings"]
    site.sql("DELETE FROM django_migrations WHERE app = 'shunter'")
    failures = doctor(site)
    assert "shunter manage migrate" in failures["migrations"]
    assert "shunter web" in failures["site"]
