"""The parts' commands, when DJANGO_SETTINGS_MODULE names someone's own project."""

import json
import re
from contextlib import closing

import psycopg
import pytest
import urllib3
from django.urls import include, path

from shunter_site.local.ports import free_port, is_listening
from tests.contrib.host import Host

urlpatterns = [path("work/", include("shunter_jobs.urls"))]


@pytest.fixture
def host(servers, tmp_path):
    """It does not install Shunter yet."""
    env = {"DATABASE_URL": servers.new_database(), "BROKER_URL": "", "RESULT_BACKEND": ""}
    with closing(Host(tmp_path / "project", DJANGO_SETTINGS_MODULE="mysite.settings", **env)) as it:
        yield it


def test_manage_uses_the_project_only_once_that_installs_shunter(host):
    def urls():
        code = "from django.conf import settings; print(settings.ROOT_URLCONF)"
        return host.run(f"python -m shunter manage shell --no-imports -c '{code}'").stdout

    assert urls() == "shunter_site.urls\n"
    host.edit_as("django.md")
    assert urls() == "mysite.urls\n"


def test_web_does_not_serve_another_database_than_the_projects(host):
    host.edit_as("django.md")
    finished = host.run("python -m shunter web")
    assert (finished.returncode, "serves Shunter's pages itself" in finished.stderr) == (2, True)


def test_simulate_reads_the_projects_history(host):
    host.edit_as("django.md")
    assert "No job ran" in host.run("python -m shunter simulate --since 1h").stderr


def test_the_projects_web_process_watches_the_dispatcher_unasked(host):
    host.edit_as("django.md")
    port = free_port()
    serve = f"python manage.py runserver --noreload --skip-checks 127.0.0.1:{port}"
    web = host.start(serve, SHUNTER_LOST_AFTER="1")
    web.wait_for(lambda: is_listening(port))
    with psycopg.connect(host.env["DATABASE_URL"], autocommit=True) as database:
        database.execute("CREATE TABLE shop_customer (LIKE auth_user)")  # its user model
        urllib3.request("GET", f"http://127.0.0.1:{port}/")
        web.wait_for(lambda: database.execute("SELECT FROM shunter_alert").rowcount)


@pytest.mark.urls(__name__)
def test_flower_takes_its_addresses_and_its_mount_from_the_project(
    host, installation, admin_client, settings
):
    port = free_port()
    host.edit_as("django.md")
    host.append("mysite/settings.py", f'SHUNTER_FLOWER_URL = "http://a:b@127.0.0.1:{port}"')
    flower = host.start("python manage.py shunter flower", BROKER_URL=installation.broker_url)
    flower.wait_for(lambda: is_listening(port))
    settings.SHUNTER_FLOWER_URL = f"http://a:b@127.0.0.1:{port}"
    page = admin_client.get("/work/flower/tasks").text
    links = re.findall(r'(?:href|src)="(/[^"]*)"', page)
    assert {link[:13] for link in links} == {"/work/flower/"}
    assert admin_client.get(next(link for link in links if ".css" in link)).status_code == 200


def test_flower_refuses_a_login_that_it_could_not_check(host):
    host.edit_as("django.md")
    finished = host.run(
        "python -m shunter flower",
        SHUNTER_FLOWER_URL=f"http://a:p%C3%A4ss@127.0.0.1:{free_port()}",
        SHUNTER_BROKER_URL=f"amqp://127.0.0.1:{free_port()}",
    )
    assert (finished.returncode, "ASCII login" in finished.stderr) == (2, True)


def test_doctor_examines_the_projects_own_database(host):
    host.edit_as("django.md")
    finished = host.run("python manage.py shunter doctor --only settings --only postgres --json")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    settings, postgres = json.loads(finished.stdout)
    assert "no broker" in settings["message"]
    assert (postgres["check"], postgres["status"]) == ("postgres", "ok")


def test_doctor_passes_over_a_project_without_shunter(host, installation):
    finished = host.run(
        "python -m shunter doctor --only dispatcher",
        SHUNTER_DATABASE_URL=installation.database_url,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
