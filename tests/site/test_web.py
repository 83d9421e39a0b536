"""`shunter web` and its database connections."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest
import urllib3

from shunter import File, job
from shunter.client.backend import using
from tests.harness import Proxy, eventually
from tests.harness.process import PROJECT

CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"


def test_it_refuses_to_start_without_a_secret_key(fresh_installation):
    finished = fresh_installation.cli("web", env={"SHUNTER_SECRET_KEY": None})
    assert finished.returncode == 2
    assert "SHUNTER_SECRET_KEY is not set" in finished.stderr


def test_static_files_need_no_collecting(installation):
    assert urllib3.request("GET", f"{installation.url}/static/admin/css/base.css").status == 200


def test_many_clients_share_few_connections_and_a_cut_costs_no_request(fresh_installation):
    site = fresh_installation
    with Proxy(site.database_url) as proxy, ThreadPoolExecutor(60) as threads:
        site.web(env={"SHUNTER_DATABASE_URL": proxy.url})
        http = urllib3.PoolManager(
            maxsize=60, retries=False, headers={"Authorization": f"Bearer {site.token}"}
        )

        def get(_=None):
            return http.request("GET", f"{site.url}/api/v1/workers").status

        assert set(threads.map(get, range(120))) == {200}
        assert 2 <= site.sql(CONNECTIONS)[0][0] <= 20
        proxy.cut()
        proxy.restore()
        assert get() == 200


@job(start_at="1d")
def later(text: str = "") -> None:
    pass


@pytest.fixture
def begin(installation):
    with beginning(installation) as send:
        yield send


@contextmanager
def beginning(installation):
    """Sends the start of a request, and returns its connection with the answer unread."""
    address = urlsplit(installation.url)
    with ExitStack() as stack:

        def send(method, path, length=0):
            line = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            line.settimeout(60)
            line.sendall(
                f"{method} /api/v1/{path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
                f"Authorization: Bearer {installation.token}\r\n"
                f"Content-Length: {length}\r\n\r\n{'{' if length else ''}".encode()
            )
            return line

        yield send


def answer(line):
    response = HTTPResponse(line)
    response.begin()
    return response


@pytest.mark.parametrize("length", [100, 1_000_000])
def test_clients_that_stall_in_a_body_hold_up_nobody(begin, length):
    stalled = [begin("POST", "jobs", length) for _ in range(300)]
    assert answer(begin("GET", "workers")).status == 200
    assert later.submit().cancel()
    stalled[0].sendall(b" " * (length - 1))
    assert answer(stalled[0]).status == 400


def test_clients_that_stop_reading_hold_up_nobody(begin):
    file = File.new("large", bytes(24 * 2**20)).store().reference()["$file"]
    batch = later.submit_many({"text": f"{n}" * 1_000_000} for n in range(10))
    batch.cancel()
    for path in (f"files/{file}", f"batches/{batch.id}/export"):
        assert {answer(begin("GET", path)).status for _ in range(21)} == {200}
    assert later.submit().cancel()


def test_the_site_hangs_up_on_clients_that_stall(fresh_installation):
    site = fresh_installation
    web = site.web(env={"PYTHONPATH": f"{PROJECT}:{PROJECT / 'tests/workloads/impatient_site'}"})
    with using(site.client), beginning(site) as begin:
        file = File.new("large", bytes(24 * 2**20)).store().reference()["$file"]
        reader = begin("GET", f"files/{file}")
        paths = ["jobs", "files?name=a", "uploads?name=a.csv"]
        for line in [begin("POST", path, size) for path in paths for size in (100, 1_000_000)]:
            response = answer(line)
            assert (response.status, b"Send it again" in response.read()) == (400, True)
            assert line.recv(1) == b""

        def is_served():
            lines = (line for each in web.family() for line in each.net_connections())
            return any(line.raddr == reader.getsockname() for line in lines)

        assert answer(reader).status == 200
        eventually(lambda: not is_served())
    assert "Traceback" not in web.log


def test_a_crowd_of_long_polls_is_held_and_each_hears_of_its_own_end(begin):
    ending, staying, batch = later.submit(), later.submit(), later.submit_many([{}])
    paths = [
        f"jobs/{ending.id}/wait",
        f"jobs/{ending.id}/logs?timeout=25",
        f"batches/{batch.id}/wait",
    ]
    others = [begin("GET", f"jobs/{staying.id}/wait") for _ in range(200)]
    waits = [begin("GET", path) for path in paths]
    assert later.submit().cancel()
    assert select.select(others + waits, [], [], 0.3)[0] == []
    ending.cancel()
    batch.cancel()
    ended, log, counted = (json.load(answer(line)) for line in waits)
    assert (ended["state"], log["finished"], counted["finished"]) == ("cancelled", True, True)
    assert select.select(others, [], [], 0)[0] == []
    staying.cancel()
    assert {json.load(answer(line))["state"] for line in others} == {"cancelled"}


def test_only_probes_may_call_by_ip_address(installation):
    headers = {"Host": "10.1.2.3:8000", "Authorization": f"Bearer {installation.token}"}
    statuses = [
        urllib3.request("GET", installation.url + path, headers=headers).status
        for path in ("/healthz?live", "/metrics", "/login/")
    ]
    assert statuses == [200, 200, 400]
    assert "DisallowedHost" not in installation.logs()
