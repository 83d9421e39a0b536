"""`amqps://` checks the broker's certificate and name, however Shunter connects."""

import ssl

import pytest

from shunter.broker import topology
from shunter.errors import InvalidInput
from tests.deployment import certificates

WAYS = {
    "link": topology.connect,
    "celery": lambda url: topology.celery_app(url).connection_for_read(),
}


@pytest.fixture
def urls(composed, tmp_path):
    right = composed.servers.tls_url("worker-default")
    unnamed = right.partition("?")[0]
    return {
        "right": right,
        "other name": right.replace("@127.0.0.1:", "@localhost:"),
        "other authority": f"{unnamed}?cacertfile={certificates.issue(tmp_path, '127.0.0.1')}",
        "system's authorities": unnamed,
    }


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_only_the_right_certificate_is_accepted(urls, way):
    def connect(url):
        with WAYS[way](url) as connection:
            return connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)

    connect(urls.pop("right"))
    for url in urls.values():
        with pytest.raises(ssl.SSLCertVerificationError):
            connect(url)


@pytest.mark.slow
def test_each_command_says_that_the_name_is_wrong(composed, fresh_installation, urls):
    wrong = {"SHUNTER_BROKER_URL": urls["other name"]}
    for process in (
        fresh_installation.worker("tests.workloads.marks", env=wrong, wait=False),
        fresh_installation.dispatcher(env=wrong),
        fresh_installation.start("flower", env=wrong),
        fresh_installation.start("doctor", "--only", "broker", env=wrong),
    ):
        process.wait_for(lambda process=process: "not valid for 'localhost'" in process.log)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "url",
    [
        "amqps://me:hunter2@topology.invalid/?ssl=0",
        "amqps://me:hunter2@topology.invalid/?ssl_cert_reqs=CERT_NONE",
        "amqps://me:hunter2@topology.invalid/?cacertfile=missing.pem",
        "amqps://me:hunter2@topology.invalid/?cacertfile=",
        f"amqps://me:hunter2@topology.invalid/?cacertfile={__file__}",
        "amqp://me:hunter2@topology.invalid/?cacertfile=ca.pem",
    ],
    ids=["off", "unchecked", "missing", "empty", "not a certificate", "plain"],
)
def test_an_option_that_would_not_secure_the_line_is_refused(way, url):
    with pytest.raises(InvalidInput, match="cacertfile") as refusal:
        WAYS[way](url)
    assert "hunter2" not in str(refusal.value)
