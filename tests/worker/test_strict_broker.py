import amqp
import pytest
import urllib3

from shunter.broker import topology
from tests.harness import eventually
from tests.workloads.supervised import echo, hold


def test_worker_and_flower_need_no_deprecated_feature_of_rabbitmq(installation, group, tmp_path):
    with topology.connect(installation.broker_url) as connection:
        if connection.connection.server_properties["version"].startswith("3."):
            pytest.skip("RabbitMQ 3 denies nothing. Run with SHUNTER_SERVERS=conda-forge.")
        with pytest.raises(amqp.AMQPError, match="deprecated"):
            connection.channel().queue_declare("transient", durable=False)
        connection.collect()

    installation.flower()
    worker = installation.worker(echo.__module__, group=group)
    assert echo.options(group=group).submit(1).result(60) == 1
    held = hold.options(group=group).submit(str(tmp_path))
    eventually((tmp_path / "job.started").exists)
    held.cancel()
    assert held.wait(60) == "cancelled"

    flower = urllib3.util.parse_url(installation.flower_url)
    workers = f"http://{flower.host}:{flower.port}/flower/api/workers?status=1"
    login = urllib3.make_headers(basic_auth=flower.auth)
    eventually(lambda: worker.name in urllib3.request("GET", workers, headers=login).data.decode())
