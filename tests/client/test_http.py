import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import urllib3

from shunter import Forbidden, Handle, InvalidInput, Unavailable
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from tests.harness import Proxy, eventually
from tests.workloads.everyday import add


@pytest.fixture
def lossy(everyday):
    """A client whose every other request is carried out, but never answered."""

    class Relay(BaseHTTPRequestHandler):
        relayed = 0

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = urllib3.request(
                "POST", everyday.url + self.path, body=body, headers=dict(self.headers)
            )
            Relay.relayed += 1
            if Relay.relayed % 2 == 0:
                self.send_response(answer.status)
                self.end_headers()
                self.wfile.write(answer.data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield HttpBackend(f"http://127.0.0.1:{server.server_port}", everyday.token)
        server.shutdown()
    assert Relay.relayed == 4


def test_a_lost_answer_does_not_double_a_submission(everyday, lossy, group):
    with using(lossy):
        add.options(group=group).submit(1)
        add.options(group=group).submit_many([{"a": 2}, {"a": 3}])
    assert everyday.sql('SELECT count(*) FROM shunter_job WHERE "group" = %s', [group]) == [(3,)]


def test_a_wait_outlasts_a_cut_connection(everyday):
    with Proxy(everyday.url) as proxy, using(HttpBackend(proxy.url, everyday.token)):
        handle = add.submit(1)
        proxy.cut()
        threading.Timer(2, proxy.restore).start()  # Later than the resends of one request.
        assert handle.result(30) == 2


def test_many_awaited_handles_share_a_connection_and_outlast_its_loss(everyday, group, caplog):
    with using(everyday.client):
        batch = add.options(group=group).submit_many({"a": a} for a in range(2_000))
    ids = [each["id"] for each in everyday.client.results(batch.id)]

    async def await_all(proxy):
        site = HttpBackend(proxy.url, everyday.token)
        handles = [Handle(job_id, site) for job_id in ids]
        late = await asyncio.gather(*(each.aresult(0) for each in handles), return_exceptions=True)
        assert {type(each) for each in late} == {TimeoutError}
        ours = psutil.Process().net_connections()
        assert sum(each.raddr[1:] == (proxy.port,) for each in ours) == 1

        all_ended = asyncio.gather(*(each.await_end() for each in handles))
        proxy.cut()
        await asyncio.to_thread(eventually, lambda: "Trying again" in caplog.text)
        proxy.restore()
        await batch.acancel()
        return await all_ended

    with Proxy(everyday.url) as proxy:
        assert asyncio.run(await_all(proxy)) == ["cancelled"] * len(ids)


def test_an_awaited_timeout_holds_although_the_site_hangs(everyday, monkeypatch):
    monkeypatch.setattr("shunter.client.watcher._LAST_LOOK_SECONDS", 0.1)
    with Proxy(everyday.url) as proxy, using(HttpBackend(proxy.url, everyday.token)):
        handle = add.submit(1)
        proxy.stall()
        with pytest.raises(TimeoutError):
            asyncio.run(handle.aresult(0.1))


def test_a_wrong_address_or_token_is_named(everyday):
    with pytest.raises(InvalidInput, match="SHUNTER_URL"):
        HttpBackend("jobs.example.com", everyday.token)
    with pytest.raises(Forbidden, match="SHUNTER_TOKEN"):
        HttpBackend(everyday.url, "wrong").job(1)
    with pytest.raises(Unavailable, match="not Shunter's API"):
        HttpBackend(f"{everyday.url}/elsewhere", everyday.token).job(1)
