"""One Shunter, with a database, a virtual host and a home of its own."""

import secrets
import shutil
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import psycopg
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from shunter_site.local.instance import SITE_ONLY
from shunter_site.local.ports import LOOPBACK, free_port, is_listening
from tests.harness.process import PROJECT, Running, clean_environment
from tests.harness.waiting import eventually

# In SQL, because starting Django for it would add a second to every test.
_ISSUE_TOKEN = """
    WITH account AS (
        INSERT INTO auth_user (username, password, is_staff, is_superuser, is_active,
                               first_name, last_name, email, date_joined)
        VALUES (%(username)s, %(password)s, %(staff)s, %(staff)s, true, '', '', '', now())
        ON CONFLICT (username) DO UPDATE SET is_staff = %(staff)s, is_superuser = %(staff)s
        RETURNING id
    )
    INSERT INTO shunter_token (user_id, name, digest)
    SELECT id, 'test', encode(sha256(%(secret)s), 'hex') FROM account
"""


class Installation:
    """Nothing runs until it is asked for. Each part is a real process, started by its command."""

    password = "password-of-every-test-user"

    def __init__(self, servers):
        self.servers = servers
        self.database_url, self.broker_url = servers.new_database_and_vhost()
        self.home = Path(tempfile.mkdtemp(prefix="shunter-home-"))
        self.processes = []
        self._web_port, self._flower_port = free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self._web_port}"
        self.flower_url = f"http://flower:{secrets.token_hex(8)}@{LOOPBACK}:{self._flower_port}"
        self.env = {
            **clean_environment(),
            "SHUNTER_HOME": str(self.home),
            "SHUNTER_URL": self.url,
            "SHUNTER_DATABASE_URL": self.database_url,
            "SHUNTER_BROKER_URL": self.broker_url,
            "SHUNTER_FLOWER_URL": self.flower_url,
            "SHUNTER_SECRET_KEY": secrets.token_hex(32),
        }

    @property
    def postgres(self):
        return self.servers.postgres

    @property
    def rabbitmq(self):
        return self.servers.rabbitmq

    @cached_property
    def token(self):
        """The token of the superuser `operator`."""
        return self.token_for("operator", staff=True)

    @cached_property
    def client(self):
        from shunter.client.http import HttpBackend

        return HttpBackend(self.url, self.token)

    def token_for(self, username, staff=False):
        """Create the user if need be, with `password`. Staff are superusers."""
        secret = secrets.token_hex(16)
        password = PBKDF2PasswordHasher().encode(self.password, secret, iterations=1)
        values = {"username": username, "staff": staff, "password": password}
        self.sql(_ISSUE_TOKEN, values | {"secret": secret.encode()})
        return secret

    def dispatcher(self, env=None):
        return self.start("dispatcher", env=env)

    def web(self, env=None):
        # The processes of a site that was just killed hold its port for a moment.
        eventually(lambda: not is_listening(self._web_port))
        process = self.start("web", "--port", self._web_port, env=env)
        process.wait_for(lambda: is_listening(self._web_port))
        return process

    def flower(self, env=None):
        process = self.start("flower", env=env)
        process.wait_for(lambda: is_listening(self._flower_port))
        return process

    def worker(self, *arguments, name=None, slots=1, env=None, wait=True, **options):
        """Start a worker and wait until a dispatcher has recorded it.

        `arguments` are modules and further words of the command. Options such as `group`, `cpus`
        and `memory` become flags.
        """
        name = name or f"worker-{secrets.token_hex(4)}"
        flags = {"name": name, "slots": slots, **options}
        words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        env = {**dict.fromkeys(SITE_ONLY), "SHUNTER_TOKEN": self.token, **(env or {})}
        namesakes = self._workers_named(name) if wait else None
        process = self.start("worker", *arguments, *words, env=env)
        process.name = name
        if wait:
            process.wait_for(lambda: self._workers_named(name) > namesakes)
        return process

    def start(self, command, *arguments, env=None):
        """Run a `shunter` command in the background. A None in `env` unsets that variable."""
        words = [sys.executable, "-m", "shunter", command, *map(str, arguments)]
        return self.spawn(command, words, env=env)

    def spawn(self, label, words, env=None):
        """Run any program in the background, with this installation's settings."""
        process = Running(
            words,
            env=self._environment(env),
            log_file=self.home / f"{len(self.processes)}-{label}.log",
            cwd=PROJECT,
        )
        self.processes.append(process)
        return process

    def cli(self, *arguments, env=None, **options):
        """Run a `shunter` command as the operator, and return the CompletedProcess."""
        env = {"SHUNTER_TOKEN": self.token, **(env or {})}
        return self.python("-m", "shunter", *arguments, env=env, **options)

    def django(self, code):
        """Run Python with Django set up on this database, and return what it printed."""
        prelude = "from shunter_site.startup import setup_django; setup_django()\n"
        finished = self.python("-c", prelude + code)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    def python(self, *arguments, env=None, **options):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=self._environment(env),
            **{"cwd": PROJECT, "capture_output": True, "text": True, "timeout": 120, **options},
        )

    def sql(self, statement, parameters=None):
        """Run one statement and return its rows, as tuples."""
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    def logs(self, lines=60):
        """The end of each process's log."""
        tails = {p.log_file.name: p.log.splitlines()[-lines:] for p in self.processes}
        return "\n".join("\n".join([f"--- {name}", *tail]) for name, tail in tails.items() if tail)

    def close(self, *, release=True):
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.home)
        if release:
            self.servers.release(self.database_url, self.broker_url)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _environment(self, changes):
        merged = {**self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def _workers_named(self, name):
        return self.sql("SELECT count(*) FROM shunter_worker WHERE name = %s", [name])[0][0]
