"""The Compose files without containers: their own commands, settings, checks and logins.

Only addresses and paths are changed. Every part speaks TLS to the broker.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import urllib3
import yaml

from shunter_site.local.ports import LOOPBACK, free_port
from tests.deployment import certificates
from tests.harness import Installation, Servers
from tests.harness.process import PROJECT
from tests.harness.servers import FaultyRabbitMQ

SITE = "jobs.example.test"
MODULES = "tests.workloads.marks tests.workloads.deployed"


def make_env(folder, *arguments):
    """Run the script in a copy of docker/."""
    ignored = shutil.ignore_patterns(".env", "tls")
    shutil.copytree(PROJECT / "docker", folder, ignore=ignored, dirs_exist_ok=True)
    return subprocess.run([folder / "make-env", *arguments], capture_output=True, text=True)


def variables(folder):
    return dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())


def read(name, values):
    def value(found):
        return values[found[1]] if found[2] == "?" else values.get(found[1], found[3])

    text = re.sub(r"\$\{(\w+):([-?])([^}]*)\}", value, (PROJECT / "docker" / name).read_text())
    return yaml.safe_load(text.replace("$$", "$"))


class _Broker(FaultyRabbitMQ):
    def _environment(self):
        # Its usual file still has the last word, on the ports.
        return super()._environment() | {
            "RABBITMQ_CONFIG_FILE": str(self.folder / "composed.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "rabbitmq.config"),
        }


class ComposedServers(Servers):
    """A broker with the Compose files' settings and logins, and TLS on `address`."""

    def __init__(self, address=LOOPBACK):
        super().__init__(durable=False)
        make_env(self.folder / "docker", f"https://{SITE}")
        self.values = variables(self.folder / "docker") | {"WORKER_MODULES": MODULES}
        self.compose = read("compose.yaml", self.values)
        self.address, self.tls_port = address, free_port()
        self.authority = certificates.issue(self.folder / "broker" / "tls", address)

    def tls_url(self, service):
        given = urlsplit(self.compose["services"][service]["environment"]["SHUNTER_BROKER_URL"])
        login = f"{given.username}:{given.password}"
        return f"amqps://{login}@{self.address}:{self.tls_port}/?cacertfile={self.authority}"

    def new_database_and_vhost(self):
        self._booting_rabbitmq  # noqa: B018 - it boots while the database is migrated
        return self.new_database(), self.rabbitmq.url()

    @cached_property
    def _booting_rabbitmq(self):
        folder = self.folder / "broker"
        configs = self.compose["configs"] | read("compose.remote.yaml", self.values)["configs"]
        settings = configs["rabbitmq"]["content"] + configs["tls"]["content"]
        settings = settings.replace("/etc/rabbitmq", str(folder))
        settings = settings.replace("= 5671", f"= {self.address}:{self.tls_port}")
        (folder / "composed.conf").write_text(settings)
        (folder / "logins.json").write_text(configs["logins"]["content"])
        password = self.values["BROKER_PASSWORD"]
        return self._launch(
            _Broker(folder, self.folder / "broker.log", port=free_port(), password=password)
        )


class Composed(Installation):
    def __init__(self, servers):
        super().__init__(servers)
        self.services = servers.compose["services"]
        self.flower_url = self.environment("flower")["SHUNTER_FLOWER_URL"]

    @property
    def secrets(self):
        generated = {v for name, v in self.servers.values.items() if re.search("PASS|KEY", name)}
        return generated | {urlsplit(self.database_url).password, self.token}

    def environment(self, service):
        given = self.services[service]["environment"]
        env = {name: self._local(value) for name, value in given.items() if value is not None}
        env["SHUNTER_BROKER_URL"] = self.servers.tls_url(service)
        if "SHUNTER_DATABASE_URL" in env:
            env["SHUNTER_DATABASE_URL"] = self.database_url
        others = [name for name in self.env if re.fullmatch(r"SHUNTER_\w+_(URL|KEY)", name)]
        return dict.fromkeys([*others, "SHUNTER_URL"]) | env | {"SHUNTER_LOG_LEVEL": "debug"}

    def up(self, service):
        words = shlex.split(self._local(self.services[service]["command"]))
        return self.start(*words, env=self.environment(service))

    def is_healthy(self, service):
        _, name, *words = map(self._local, self.services[service]["healthcheck"]["test"])
        check = subprocess.run(
            [Path(sys.executable).with_name(name), *words],
            env=self._environment(self.environment(service)),
            capture_output=True,
        )
        return check.returncode == 0

    def request(self, method, path, headers=None, **options):
        """As the proxy in front would pass it on."""
        usual = {"Host": SITE, "X-Forwarded-Proto": "https"}
        headers = usual | {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return urllib3.request(
            method, self.url + path, headers=headers, redirect=False, timeout=60, **options
        )

    def submit(self, type, args, **options):
        body = {"type": type, "args": args, "options": options}
        answer = self.request("POST", "/api/v1/jobs", json=body)
        assert answer.status < 300, answer.data
        return answer.json()["id"]

    def job(self, id, state=None):
        record = self.request("GET", f"/api/v1/jobs/{id}").json()
        return record if state in (None, record["state"]) else None

    def flower_page(self, path):
        address = urlsplit(self.flower_url)
        login = urllib3.make_headers(basic_auth=f"{address.username}:{address.password}")
        url = f"http://{LOOPBACK}:{address.port}/flower/{path}"
        return urllib3.request("GET", url, headers=login, timeout=60)

    def _local(self, text):
        hosts = r"0\.0\.0\.0|\b(web|flower)(?=:(8000|5555)\b)"
        ports = {"8000": str(self._web_port), "5555": str(self._flower_port)}
        return re.sub(
            r"\b(8000|5555)\b", lambda port: ports[port[0]], re.sub(hosts, LOOPBACK, text)
        )


@contextmanager
def running():
    with ComposedServers() as servers:
        composed = Composed(servers)
        try:
            migration = composed.up("migrate")
            assert migration.wait(120) == 0, migration.log
            # Workers first: they must wait for the exchanges that only the dispatcher may create.
            order = (
                "worker-default",
                "worker-partner",
                "dispatcher",
                "dispatcher",
                "web",
                "flower",
            )
            composed.parts = {service: composed.up(service) for service in order}
            for service in ("web", "flower"):
                composed.parts[service].wait_for(
                    lambda name=service: composed.is_healthy(name), 120
                )
            composed.parts["worker-partner"].wait_for(
                lambda: len(composed.sql("SELECT FROM shunter_worker")) == 2, 120
            )
            yield composed
        finally:
            composed.close(release=False)
