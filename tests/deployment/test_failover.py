"""Postgres fails over under load, to a real standby."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import urllib3

from tests.harness import Installation, eventually
from tests.harness.postgres_pair import ReplicatedServers

pytestmark = pytest.mark.slow


def execute(server, statement):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def replicated():
    with ReplicatedServers() as servers, Installation(servers) as site:
        yield site


def request(site, method, path, **more):
    headers = {"Authorization": f"Bearer {site.token}"}
    with urllib3.PoolManager(headers=headers, retries=False) as http:
        return http.request(method, site.url + path, **more)


def submit(site, number):
    body = {"type": "everyday.add", "args": {"a": number}}
    return request(site, "POST", "/api/v1/jobs", json=body)


def test_a_standby_that_is_promoted_under_load_takes_over(replicated):
    site = replicated
    both = site.database_url.partition("?")[0]  # Shunter must pass the standby over by itself.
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
            site.postgres.kill()
            eventually(lambda: 503 in statuses)
            assert request(site, "GET", "/healthz").json()["failing"] == "database"
            site.postgres.start()
            assert submit(site, -1).status == 201
            before = len(accepted)
            eventually(lambda: len(accepted) > before + 30)
        finally:
            done.set()
    assert [each.result() for each in load] == [None] * 4
    assert statuses == {201, 503}
    assert min(accepted) + 1_000_000 < max(accepted)  # past any that a standby could lack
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
