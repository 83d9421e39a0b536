"""A disk that fills, and a real S3 server that asks the site to slow down."""

import hashlib
import json
import shutil
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest
import urllib3
from botocore.exceptions import BotoCoreError, ClientError

from shunter import File, Unavailable
from shunter.client.backend import using
from shunter.limits import MIB
from shunter_site.local.ports import LOOPBACK, free_port, is_listening
from tests.harness import eventually
from tests.harness.needs import program
from tests.workloads import filing

pytestmark = pytest.mark.slow

LOGIN = {"aws_access_key_id": "tests", "aws_secret_access_key": "only-for-tests"}


def test_an_upload_that_meets_a_full_disk_leaves_nothing(fresh_installation, tmp_path):
    site, port = fresh_installation, urlsplit(fresh_installation.url).port
    # In a namespace of its own, the site has 4 MiB for all its files.
    script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    words = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    env = {"SHUNTER_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    web = site.spawn("web", [*words, sys.executable, "-m", "shunter", "web", f"--port={port}"], env)
    web.wait_for(lambda: is_listening(port))
    disk = Path(f"/proc/{web.pid}/root{tmp_path}")

    with using(site.client):
        for size in (3 * MIB, 5 * MIB):  # It fills in the storage, and on the way there.
            with pytest.raises(Unavailable, match="No space left"):
                File.new("large", bytes(size)).store()
            assert shutil.disk_usage(disk).used == 0
        form = urllib3.request(
            "POST",
            f"{site.url}/login/",
            fields={"file": ("large", bytes(5 * MIB))},
            headers={"Cookie": f"csrftoken={'a' * 32}"},
        )
        assert (form.status, b"disk is full" in form.data) == (503, True)
        assert shutil.disk_usage(disk).used == 0
        assert File.new("small", "fits").store().read_text() == "fits"


@pytest.fixture
def s3(fresh_installation, tmp_path):
    """A relay to the server, which refuses every request while `slow_down` is set."""
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    key = dict(zip(("accessKey", "secretKey"), LOGIN.values(), strict=True))
    user = {"name": "tests", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [user]}))
    fresh_installation.spawn(
        "s3",
        [
            *(program("weed"), "server", "-s3", f"-dir={tmp_path}", f"-ip={LOOPBACK}"),
            *(f"-ip.bind={LOOPBACK}", f"-s3.config={tmp_path}/s3.json", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=20"),
            *(f"-{name}.localSocket={tmp_path}/{name}" for name in ("filer", "s3")),
            *(f"-{name}.port={port}" for name, port in ports.items()),
            *(f"-{name}.port.grpc={free_port()}" for name in ports),
        ],
    )

    class Relay(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if relay.slow_down:
                relay.refused += 1
                return self.send_error(503, "SlowDown")
            line = HTTPConnection(LOOPBACK, ports["s3"])
            line.request(self.command, self.path, body, dict(self.headers))
            with line.getresponse() as answer, suppress(ConnectionError):
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                shutil.copyfileobj(answer, self.wfile)
            return line.close()

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    direct = f"http://{LOOPBACK}:{ports['s3']}"
    client = boto3.client("s3", endpoint_url=direct, region_name="us-east-1", **LOGIN)

    def make_bucket():
        with suppress(BotoCoreError, ClientError):
            return client.create_bucket(Bucket="jobs")

    eventually(lambda: is_listening(ports["s3"]) and make_bucket(), 90)
    with ThreadingHTTPServer((LOOPBACK, 0), Relay) as relay:
        relay.slow_down, relay.refused, relay.client = False, 0, client
        relay.env = {name.upper(): value for name, value in LOGIN.items()} | {
            "SHUNTER_STORAGE_URL": "s3://jobs/here",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{relay.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()


def test_s3_downloads_are_streamed_and_jobs_wait_out_a_slow_down(fresh_installation, s3):
    site = fresh_installation
    site.dispatcher(env=s3.env)
    web = site.web(env=s3.env)
    site.worker("tests.workloads.filing")

    def memory():
        return sum(each.memory_info().rss for each in web.family())

    with using(site.client):
        content = bytes(range(256)) * (150 * MIB // 256)
        id = File.new("large", content).store().reference()["$file"]
        before = memory()
        with site.client.send("GET", f"files/{id}", stream=True) as download:
            digest = hashlib.sha256(download.read(1))
            assert memory() - before < 60 * MIB
            digest.update(download.read())
        assert digest.digest() == hashlib.sha256(content).digest()

        text = File.new("a.txt", "quiet").store()
        s3.slow_down = True
        with pytest.raises(Unavailable, match="cannot store files"):
            File.new("b.txt", "more").store()
        s3.refused = 0
        handle = filing.shout.submit(text)
        eventually(lambda: s3.refused >= 3)
        s3.slow_down = False
        assert handle.result(60).read_text() == "QUIET"
        assert len(handle.info()["attempts"]) == 1
    assert s3.client.list_objects_v2(Bucket="jobs", Prefix="here/shunter/files/")["KeyCount"] == 3
