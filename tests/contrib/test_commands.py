import socket
from contextlib import closing

import psutil
import pytest

from tests.contrib.host import Host
from tests.harness import Installation

POOLED = """
AUTH_USER_MODEL = "auth.User"
DATABASES["default"] |= {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}
"""


@pytest.fixture
def host(tmp_path):
    """It names no broker, and has no Postgres yet."""
    env = {"DATABASE_URL": "sqlite://", "BROKER_URL": "", "RESULT_BACKEND": ""}
    with closing(Host(tmp_path / "project", **env)) as host:
        host.edit_as("django.md")
        yield host


def test_check_names_all_that_is_missing(host):
    host.append("mysite/settings.py", 'INSTALLED_APPS.remove("ninja")')
    report = host.run("python manage.py check --tag shunter").stderr
    assert all(f"(shunter.{id})" in report for id in ("E001", "E004", "W001")), report


@pytest.mark.parametrize(
    ("command", "settings", "said"),
    [("worker", "mysite.settings", "no broker"), ("dispatcher", "mysite.typo", "mysite.typo")],
)
def test_a_part_that_cannot_start_says_why_in_a_line(host, command, settings, said):
    finished = host.run(f"python -m shunter {command}", DJANGO_SETTINGS_MODULE=settings)
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1), finished.stderr
    assert said in finished.stderr


def test_commands_ask_the_site_that_the_settings_name(host):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site = "http://{}:{}".format(*closed.getsockname())
        host.append("mysite/settings.py", f'SHUNTER_URL = "{site}/work"')
        assert site in host.run("python manage.py shunter list", SHUNTER_TOKEN="any").stderr


def test_the_dispatcher_runs_periodic_tasks_although_the_projects_pool_is_small(host, servers):
    with Installation(servers) as site:
        host.env |= {"DATABASE_URL": site.database_url, "BROKER_URL": site.broker_url}
        host.append("mysite/settings.py", POOLED)
        dispatcher = host.start("python manage.py shunter dispatcher")
        dispatcher.wait_for(lambda: site.sql("SELECT FROM shunter_ledger, shunter_snapshot"))
        host.close()


@pytest.mark.slow
def test_up_runs_the_projects_jobs_on_a_broker_of_its_own(host, servers):
    host.env["DATABASE_URL"] = servers.new_database()
    # That database was made with the usual user model.
    host.append("mysite/settings.py", 'AUTH_USER_MODEL = "auth.User"')
    up = host.start("python manage.py shunter up")
    up.wait_for(lambda: "Shunter is up" in up.log)
    code = "from shop.jobs import count_users; print(count_users.submit('x').result(60))"
    assert host.django(code) == 0
    source = host.folder / "shop" / "jobs.py"
    source.write_text(source.read_text().replace(".count()", ".count() + 1"))
    up.wait_for(lambda: host.django(code) == 1)
    parts = psutil.Process(up.pid).children()
    up.stop()
    assert up.exit_code == 0
    assert parts
    assert [part for part in parts if part.is_running()] == []


def test_run_starts_the_project_and_finds_its_job(host, installation, group):
    host.env |= {"DATABASE_URL": installation.database_url, "SHUNTER_URL": installation.url}
    host.append("mysite/settings.py", 'AUTH_USER_MODEL = "auth.User"')
    submit = f"count_users.options(group={group!r}).submit('nowhere.example')"
    job_id = host.django(f"from shop.jobs import count_users; print({submit}.id)")
    ran = host.run(f"python manage.py shunter run {job_id}", SHUNTER_TOKEN=installation.token)
    assert (ran.returncode, ran.stdout) == (0, "0\n"), ran.stderr
