"""Workers in one network and the manager in another, with a firewall on each side."""

import csv
import json
import socket
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from shunter_site.local.ports import is_listening
from tests.deployment.composed import Composed, ComposedServers
from tests.deployment.namespaces import two_networks
from tests.examples.shop import Shop, product_page
from tests.harness import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROWS = 2000
MANAGEMENT_PORT = 15672


def reaches(network, address, port):
    with network.entered(), socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((address, port)) == 0


@pytest.fixture(scope="module")
def apart():
    """The tests run in the manager's network."""
    with ExitStack() as stack:
        manager, workers = stack.enter_context(two_networks())
        stack.enter_context(manager.entered())
        servers = stack.enter_context(ComposedServers(manager.address))
        servers.postgres.config["listen_addresses"] = "*"  # so that only the firewall hides it
        servers.postgres.restart()
        site = Composed(servers)
        stack.callback(site.close, release=False)
        with workers.entered():
            shop = stack.enter_context(Shop(workers.address))
        closed = [
            (workers, manager.address, servers.postgres.port),
            (manager, workers.address, shop.port),
        ]
        assert all(reaches(*way) for way in closed)
        manager.admit_only(servers.tls_port, urlsplit(site.url).port)
        workers.admit_only()
        assert not any(reaches(*way) for way in closed)
        yield SimpleNamespace(manager=manager, workers=workers, site=site, shop=shop)


@pytest.fixture
def site(apart):
    return apart.site


def test_a_cut_link_loses_nothing(apart, site, tmp_path):
    port = urlsplit(site.url).port
    address = {"SHUNTER_URL": f"http://{apart.manager.address}:{port}"}
    site.dispatcher(env={"SHUNTER_LOST_AFTER": "8"})
    web = site.start("web", "--host", "0.0.0.0", "--port", port, env=address)
    for service in ("worker-default", "worker-partner"):
        env = site.environment(service) | address | {"SHUNTER_LOG_LEVEL": "info"}
        env["PRICES_ALLOWED_NETWORKS"] = apart.workers.address
        with apart.workers.entered():
            group = service.removeprefix("worker-")
            site.start("worker", "shunter_examples", f"--group={group}", "--slots=3", env=env)
    web.wait_for(lambda: is_listening(port))
    eventually(lambda: len(site.sql("SELECT FROM shunter_worker")) == 2, 120)

    urls = [apart.shop.answer(f"/{n}", product_page(f"Item {n}", f"{n}.50")) for n in range(ROWS)]
    sheet, text = tmp_path / "products.csv", tmp_path / "text.txt"
    sheet.write_text("url,job.rate,concurrency\n" + "".join(f"{url},100/s,100\n" for url in urls))
    text.write_text("The yard never sleeps. " * 500)
    upload = site.cli("upload", sheet, "--type", "prices.collect")
    assert upload.returncode == 0, upload.stderr

    def succeeded():
        return site.sql("SELECT count(*) FROM shunter_job WHERE state = 'succeeded'")[0][0]

    eventually(lambda: succeeded() >= ROWS // 10, 120)
    apart.workers.ip("link set wire down")
    analysis = site.cli("submit", "texts.frequencies", f"text={text}").stdout.strip()
    eventually(lambda: len(site.sql("SELECT FROM shunter_worker WHERE lost")) == 2, 90)
    assert succeeded() < ROWS
    apart.workers.ip("link set wire up")
    eventually(lambda: succeeded() == ROWS + 1, 600)

    assert site.cli("export", upload.stdout.strip(), "-o", tmp_path / "prices.csv").returncode == 0
    with (tmp_path / "prices.csv").open(encoding="utf-8-sig") as prices:
        rows = list(csv.DictReader(prices))
    found = [(row["url"], row["result.name"], float(row["result.price"])) for row in rows]
    assert found == [(url, f"Item {n}", n + 0.5) for n, url in enumerate(urls)]
    assert json.loads(site.cli("show", analysis, "--json").stdout)["result"]["words"] == 2000


def test_flower_sends_no_password_to_the_management_port(apart, site):
    """It is here because only a network of its own can lend the test that fixed port."""
    with socket.create_server((apart.manager.address, MANAGEMENT_PORT)) as management:
        site.up("flower").wait_for(lambda: site.is_healthy("flower"))
        pages = [site.flower_page(path) for path in ("broker", "api/queues/length")]
        assert [page.status for page in pages] == [200, 200]
        assert [secret for secret in site.secrets if secret.encode() in pages[0].data] == []
        management.setblocking(False)
        with pytest.raises(BlockingIOError):
            management.accept()
