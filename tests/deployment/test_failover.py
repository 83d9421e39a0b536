"""Postgres fails over under load, to a real standby."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest
import urllib3

from shunter_site.local.ports import free_port
from tests.harness import eventually
from tests.harness.servers import FaultyPostgres

pytestmark = pytest.mark.slow


def execute(server, statement):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def standby(own_servers):
    """A synchronous standby, made from a cold copy of the primary."""
    primary = own_servers.postgres
    folder = primary.folder.with_name("standby")
    primary.stop()
    shutil.copytree(primary.folder, folder)
    (folder / "data/standby.signal").touch()
    primary.config["synchronous_standby_names"] = "*"
    primary.start()
    password = urlsplit(primary.url()).password
    server = FaultyPostgres(folder, folder.with_suffix(".log"), port=free_port(), password=password)
    server.config |= primary.config | {"primary_conninfo": primary.url()}
    server.config["synchronous_standby_names"] = ""
    server.start()
    yield server
    server.stop()


def request(site, method, path, **more):
    headers = {"Authorization": f"Bearer {site.token}"}
    with urllib3.PoolManager(headers=headers, retries=False) as http:
        return http.request(method, site.url + path, **more)


def submit(site, number):
    body = {"type": "everyday.add", "args": {"a": number}}
    return request(site, "POST", "/api/v1/jobs", json=body)


def test_a_standby_that_is_promoted_under_load_takes_over(own_servers, standby):
    site, primary = own_servers, own_servers.postgres
    both = site.database_url.replace("@", f"@127.0.0.1:{standby.port},")
    parts = [start(env={"SHUNTER_DATABASE_URL": both}) for start in (site.dispatcher, site.web)]
    site.worker("tests.workloads.everyday")
    numbers, accepted, statuses, done = itertools.count(), {}, set(), threading.Event()

    def keep_submitting():
        while not done.wait(0.02):
            answer = submit(site, number := next(numbers))
            statuses.add(answer.status)
            if answer.status == 201:
                accepted[answer.json()["id"]] = number

    with ThreadPoolExecutor() as threads:
        load = [threads.submit(keep_submitting) for _ in range(4)]
        try:
            eventually(lambda: len(accepted) > 30)
            primary.kill()
            eventually(lambda: 503 in statuses)
            assert request(site, "GET", "/healthz").json()["failing"] == "database"
            execute(standby, "SELECT pg_promote()")
            assert submit(site, -1).status == 201
            before = len(accepted)
            eventually(lambda: len(accepted) > before + 30)
        finally:
            done.set()
    assert [each.result() for each in load] == [None] * 4
    assert statuses == {201, 503}
    results = {id: site.client.wait(id, 60)["result"] for id in accepted}
    assert results == {id: number + 1 for id, number in accepted.items()}
    assert all(part.running for part in parts)


def test_a_server_that_turns_read_only_gets_503_until_it_takes_writes_again(own_servers):
    site = own_servers
    site.dispatcher()
    site.web()
    site.worker("tests.workloads.everyday")
    eventually(lambda: submit(site, 1).status == 201)

    def set_read_only(value):
        execute(site.postgres, f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        execute(site.postgres, "SELECT pg_reload_conf()")
        eventually(lambda: execute(site.postgres, "SHOW transaction_read_only") == [(value,)])

    set_read_only("on")
    assert submit(site, 1).status == 503
    set_read_only("off")
    assert site.client.wait(submit(site, 1).json()["id"], 60)["state"] == "succeeded"
