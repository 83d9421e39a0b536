"""A private Postgres and RabbitMQ that hand out databases and virtual hosts."""

import secrets
import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from shunter_site.local import rabbitmq
from shunter_site.local.ports import free_port
from shunter_site.local.postgres import Postgres
from tests.harness.process import Freezable, clean_environment


class _Faults(Freezable):
    """Beside `start`, `stop` and `kill`. A change to `config` holds from the next start."""

    def family(self):
        return self.process.family()

    def restart(self):
        self.stop()
        self.start()


class FaultyPostgres(_Faults, Postgres):
    pass


class FaultyRabbitMQ(_Faults, rabbitmq.RabbitMQ):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.vhosts = set()
        # As RabbitMQ does by default from 4.3. Version 3.10 has no such setting, and ignores it.
        self.config["permit_deprecated_features"] = (
            "#{transient_nonexcl_queues => false, global_qos => false}"
        )

    def evaluate(self, expression):
        """Run Erlang on the node. It takes milliseconds, where rabbitmqctl takes a second."""
        cookie = Path(self.env["HOME"], ".erlang.cookie").read_text()
        address = f"127.0.0.1:{self.env['RABBITMQ_DIST_PORT']}"
        answer = subprocess.run(
            [self.erlang_programs / "erl_call", "-address", address, "-c", cookie, "-R", "-e"],
            input=f"{expression}.\n",
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert answer.stdout.startswith("{ok, "), answer.stdout + answer.stderr
        return answer.stdout.strip()[5:-1]

    def add_vhost(self, name):
        vhost, user, anything = f'<<"{name}">>', f'<<"{rabbitmq.USER}">>', '<<".*">>'
        self.evaluate(
            f"ok = rabbit_vhost:add({vhost}, {user}), ok = rabbit_auth_backend_internal:"
            f"set_permissions({user}, {vhost}, {anything}, {anything}, {anything}, {user})"
        )
        self.vhosts.add(name)

    def delete_vhost(self, name):
        self.evaluate(f'rabbit_vhost:delete(<<"{name}">>, <<"{rabbitmq.USER}">>)')
        self.vhosts.remove(name)

    def configure(self, **settings):
        """Change settings of the running node, for connections opened from now on."""
        self.config |= settings
        for name, value in settings.items():
            self.evaluate(f"application:set_env(rabbit, {name}, {value})")

    def memory_alarm(self, on=True):
        watermark = 0.00001 if on else 0.4
        self.evaluate(f"vm_memory_monitor:set_vm_memory_high_watermark({watermark:f})")

    def wipe_and_restart(self):
        """Come back as a new broker would: the same logins, and no queue or message."""
        self.kill()
        self.wipe()
        self.start()
        for name in list(self.vhosts):
            self.add_vhost(name)


class Servers:
    """Each server starts when it is first needed."""

    def __init__(self, *, durable=True):
        self._durable = durable
        self._started = []
        self.folder = Path(tempfile.mkdtemp(prefix="shunter-servers-"))

    @cached_property
    def postgres(self):
        server = self._build(FaultyPostgres)
        server.config["max_connections"] = "300"
        if not self._durable:
            server.config["fsync"] = "off"
        return self._ready(self._launch(server))

    @cached_property
    def rabbitmq(self):
        return self._ready(self._booting_rabbitmq)

    def new_database(self):
        """The address of a new database with every table and no rows."""
        name = f"test_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {self._template}")
        return self.postgres.url(name)

    def new_database_and_vhost(self):
        self._booting_rabbitmq  # noqa: B018 - it boots while the database is migrated
        database_url = self.new_database()
        vhost = f"test_{secrets.token_hex(6)}"
        self.rabbitmq.add_vhost(vhost)
        return database_url, self.rabbitmq.url(vhost)

    def release(self, database_url, broker_url):
        self._execute(f"DROP DATABASE {urlsplit(database_url).path[1:]} WITH (FORCE)")
        self.rabbitmq.delete_vhost(urlsplit(broker_url).path[1:])

    def close(self):
        for server in self._started:
            server.resume()
            if isinstance(server, Postgres):
                server.stop()  # Killed, it would leave its shared memory behind.
            server.kill()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @cached_property
    def _booting_rabbitmq(self):
        return self._launch(self._build(FaultyRabbitMQ))

    @cached_property
    def _template(self):
        name = f"template_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name}")
        settings = {"SHUNTER_HOME": self.folder, "SHUNTER_DATABASE_URL": self.postgres.url(name)}
        migration = subprocess.run(
            [sys.executable, "-m", "django", "migrate", "--skip-checks"],
            env=clean_environment()
            | settings
            | {"DJANGO_SETTINGS_MODULE": "shunter_site.settings"},
            capture_output=True,
            text=True,
        )
        assert migration.returncode == 0, migration.stderr
        return name

    def _build(self, kind):
        log_file = self.folder / f"{kind.name}.log"
        password = secrets.token_hex(16)
        return kind(self.folder / kind.name, log_file, port=free_port(), password=password)

    def _launch(self, server):
        server.launch()
        self._started.append(server)
        return server

    def _ready(self, server):
        server.wait_until_ready()
        return server

    def _execute(self, statement):
        with psycopg.connect(self.postgres.url(), autocommit=True) as connection:
            connection.execute(statement)
