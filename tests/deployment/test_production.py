"""Safe settings, and logs that are fit to ship."""

import json
from urllib.parse import urlsplit

import pytest
import urllib3

from tests.harness import eventually

pytestmark = pytest.mark.slow


def test_the_deployment_check_is_clean_behind_tls(composed):
    check = ("manage", "check", "--deploy", "--fail-level=WARNING")
    finished = composed.cli(*check, env=composed.environment("web"))
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("part", ["web", "dispatcher"])
def test_nothing_that_signs_starts_without_a_secret_key(composed, part):
    finished = composed.cli(part, env=composed.environment(part) | {"SHUNTER_SECRET_KEY": None})
    assert finished.returncode != 0
    assert "SHUNTER_SECRET_KEY is not set" in finished.stderr


def test_every_log_line_is_json_and_a_failure_names_its_job(composed, tmp_path):
    args = {"folder": str(tmp_path), "name": "a", "acts": "fail"}
    job = composed.submit("step", args, group="partner")
    eventually(lambda: composed.job(job, "failed"), 60)
    logs = [process.log.rpartition("\n")[0] for process in composed.processes[1:]]
    records = [json.loads(line) for log in logs for line in log.splitlines()]
    naming = {record["logger"].partition(".")[0] for record in records if record.get("job") == job}
    assert naming == {"shunter", "shunter_jobs"}  # the worker and the dispatcher


def test_no_secret_shows_in_flower_or_in_debug_logs(composed, tmp_path):
    job = composed.submit("step", {"folder": str(tmp_path), "name": "a"})
    eventually(lambda: composed.job(job, "succeeded"), 60)
    workers = eventually(lambda: composed.flower_page("api/workers?refresh=1").json())
    paths = ["workers", "tasks", "api/tasks", "api/workers", "metrics"]
    pages = [composed.flower_page(path) for path in paths + [f"worker/{w}" for w in workers]]
    assert {page.status for page in pages} == {200}
    shown = "".join(page.data.decode() for page in [*pages, composed.flower_page("task/none")])
    shown += composed.logs(lines=100_000)
    assert "shunter-partner" in shown
    assert [secret for secret in composed.secrets if secret in shown] == []


def test_no_secret_shows_when_the_servers_refuse_it(fresh_installation):
    site = fresh_installation
    secrets = [site.token, site.env["SHUNTER_SECRET_KEY"], urlsplit(site.flower_url).password]
    wrong = {"SHUNTER_LOG_LEVEL": "debug"}
    for name in ("SHUNTER_DATABASE_URL", "SHUNTER_BROKER_URL"):
        secrets.append(password := urlsplit(site.env[name]).password)
        wrong[name] = site.env[name].replace(password, f"{password}-old")
    refused = [
        site.dispatcher(env=wrong),
        site.dispatcher(env=wrong | {"SHUNTER_DATABASE_URL": site.database_url}),
        site.start("flower", env=wrong),
        site.start("doctor", "--only", "postgres", "--only", "broker", env=wrong),
        site.worker("tests.workloads.marks", env=wrong, wait=False),
    ]
    site.web(env=wrong)
    headers = {"Authorization": f"Bearer {site.token}"}
    pages = [
        urllib3.request("GET", site.url + path, headers=headers, retries=False, timeout=60)
        for path in ("/api/v1/jobs", "/healthz", "/nowhere")
    ]
    assert [page.status >= 500 for page in pages] == [True, True, False]
    for process in refused:
        process.wait_for(lambda p=process: "ACCESS_REFUSED" in p.log or "authentication" in p.log)
    shown = "".join(page.data.decode() for page in pages) + site.logs(lines=100_000)
    assert [secret for secret in secrets if secret in shown] == []
