"""A RabbitMQ cluster of three nodes, restarted one by one under a group's workers."""

import re
from contextlib import ExitStack

import pytest
import urllib3

from shunter.broker import topology
from shunter.client.backend import using
from shunter_site.local.rabbitmq import USER
from tests.deployment import manual
from tests.harness import Installation, eventually
from tests.harness.rabbitmq_cluster import ClusteredServers
from tests.workloads.supervised import echo, hold

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

LOST_AFTER = 20  # the default
GROUP = "partner"
WORKERS = ("left", "right")


def add_group_login(site):
    """With the manual's permissions. Returns its addresses."""
    address = topology.connect(site.broker_url)
    user = topology.group_user(GROUP)
    rights = re.findall(r"'(\^.*\$)'", manual.block("A login for each group"))

    def terms(*texts):
        return ", ".join(f'<<"{text}">>' for text in texts)

    site.rabbitmq.evaluate(
        f"ok = rabbit_auth_backend_internal:add_user({terms(user, address.password, USER)}), "
        "ok = rabbit_auth_backend_internal:set_permissions"
        f"({terms(user, address.virtual_host, *rights, USER)})"
    )
    return site.broker_url.replace(f"//{USER}:", f"//{user}:")


@pytest.fixture(scope="module")
def site():
    with ExitStack() as stack:
        site = Installation(stack.enter_context(ClusteredServers(durable=False)))
        stack.callback(site.close, release=False)
        site.dispatcher(), site.web(), site.flower()
        env = {"SHUNTER_BROKER_URL": add_group_login(site)}
        size = {"group": GROUP, "slots": 4, "cpus": 8}
        site.workers = [
            site.worker(echo.__module__, f"--resource={name}=4", name=name, env=env, **size)
            for name in WORKERS
        ]
        yield site


def all_listen(site):
    rows = site.sql("SELECT last_status::json ->> 'listening' FROM shunter_worker")
    return rows == [("true",)] * len(WORKERS)


def inspect(site, what):
    with topology.celery_app(site.broker_url) as app, app.connection() as connection:
        return app.control.broadcast(what, reply=True, limit=2, timeout=5, connection=connection)


def flower_hears_all(site):
    flower = urllib3.util.parse_url(site.flower_url)
    page = f"http://{flower.host}:{flower.port}/flower/api/workers?status=1"
    online = urllib3.request("GET", page, headers=urllib3.make_headers(basic_auth=flower.auth))
    return list(online.json().values()) == [True] * len(WORKERS)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_work_flows_through_a_restart_of_each_node(site, how, tmp_path):
    cluster = site.rabbitmq
    with using(site.client):
        running = hold.options(group=GROUP).submit(str(tmp_path))
        eventually((tmp_path / "job.started").exists)
        for _ in cluster.nodes:
            eventually(lambda: all_listen(site), 90)
            getattr(cluster, how)()
            needs = [{}, *({name: 1} for name in WORKERS)]  # for any worker, and for each
            jobs = [echo.options(group=GROUP, resources=each).submit(1) for each in needs]
            eventually(lambda jobs=jobs: all(job.state == "succeeded" for job in jobs), LOST_AFTER)
            eventually(lambda: urllib3.request("GET", f"{site.url}/healthz").status == 200)
            eventually(lambda: len(inspect(site, "ping")) == len(WORKERS))
            eventually(lambda: flower_hears_all(site))
            cluster.start()
        (tmp_path / "go").touch()
        assert running.wait(60) == "succeeded"
    assert len((tmp_path / "job.started").read_text().split()) == 1
    assert not site.sql("SELECT kind FROM shunter_alert")
    for worker in site.workers:
        assert f"The queue shunter.{GROUP}.offers cannot be used" in worker.log
        assert "Traceback" not in worker.log
    reconnections = site.sql("SELECT last_status::json ->> 'offer_queue' FROM shunter_worker")
    assert all(int(count or 0) < 20 for (count,) in reconnections)


def test_doctor_names_a_node_that_is_down_and_inspection_shows_no_password(site):
    shown = repr([inspect(site, what) for what in ("stats", "conf", "report")])
    assert "alternates" in shown
    assert topology.connect(site.broker_url).password not in shown

    site.rabbitmq.kill()
    doctor = site.cli("doctor", "--only", "broker")
    site.rabbitmq.start()
    assert doctor.returncode == 0
    assert sorted(re.findall(r"^\w+", doctor.stdout, re.MULTILINE)) == ["ok", "ok", "warning"]
