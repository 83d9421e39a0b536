"""`shunter web` and its database connections."""

from concurrent.futures import ThreadPoolExecutor

import urllib3

from tests.harness import Proxy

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
