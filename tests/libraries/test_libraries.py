"""Common libraries give the same results in jobs as in a script, and leave nothing behind."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.harness import Installation, needs
from tests.worker.fake_dispatcher import FakeDispatcher, pid_in, result

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

USES = "tests.libraries.uses"
LIBRARIES = re.findall(r"^def use_(\w+)", Path(__file__).with_name("uses.py").read_text(), re.M)
# These start threads or processes, or hold connections, so it matters where they are first used.
ALSO_LAZILY = ["duckdb", "grpc", "httpx", "loguru", "polars", "sentry", "sklearn"]


class Handler(BaseHTTPRequestHandler):
    """Answers with the path, as a web server or as S3, and slowly accepts Sentry's events."""

    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", len(self.path))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.path.encode())

    def do_POST(self):
        time.sleep(0.15)
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(servers):
    needs.package("torch", "tests/libraries/requirements.txt")
    import grpc

    upper = {"Upper": grpc.unary_unary_rpc_method_handler(lambda text, _: text.upper())}
    rpc = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Text", upper)])
    port = rpc.add_insecure_port("127.0.0.1:0")
    rpc.start()
    with Installation(servers) as site, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        site.posts = web.posts = []
        site.env |= {
            "SERVER": f"http://127.0.0.1:{web.server_port}",
            "GRPC_SERVER": f"127.0.0.1:{port}",
            "DATABASE": site.database_url,
            "NO_PROXY": "127.0.0.1",
        }
        yield site
        web.shutdown()
    rpc.stop(0)


@pytest.mark.parametrize(
    ("library", "lazy"),
    [(name, "") for name in LIBRARIES] + [(name, "lazy") for name in ALSO_LAZILY],
)
def test_jobs_do_what_a_script_does(site, tmp_path, library, lazy):
    env = {"LIBRARY": library, "LAZY": lazy}
    script = site.python("-m", USES, 2, 3, 4, 7, env=env)
    assert script.returncode == 0, script.stderr
    site.posts.clear()

    with FakeDispatcher(site, module=USES, env=env, slots=1) as dispatcher:
        ends = [dispatcher.run("use", n=n) for n in (2, 3, 4)]
        assert dispatcher.run("use", n=5, fail=True).error == "ValueError: as asked"
        grant = dispatcher.offer("use", {"n": 6, "hold_in": str(tmp_path)})
        pid = pid_in(tmp_path / "job.started")
        mapped = {each.path for each in psutil.Process(pid).memory_maps()}
        dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED)])
        assert dispatcher.end(grant).outcome == "cancelled"
        ends.append(dispatcher.run("use", n=7))
        dispatcher.drain()

    assert list(map(result, ends)) == json.loads(script.stdout.splitlines()[-1])
    for n, end in zip((2, 3, 4, 7), ends, strict=True):
        said = set(re.findall(r"said ([2-9])", dispatcher.log(end.job)))
        assert said == ({str(n)} if "said" in script.stdout + script.stderr else set())
    assert not list(Path("/dev/shm").glob(f"*[-_]{pid}[-_]*"))
    assert not [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]
    assert "Traceback" not in dispatcher.worker.log
    if library == "sentry":
        assert len(site.posts) >= 6
