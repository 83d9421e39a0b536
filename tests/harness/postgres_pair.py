"""Servers whose Postgres is a primary with a synchronous standby."""

import secrets
import shutil
import subprocess
from functools import cached_property

import psycopg

from shunter_site.local.ports import LOOPBACK, free_port
from tests.harness.servers import FaultyPostgres, Servers
from tests.harness.waiting import eventually


class Node(FaultyPostgres):
    def __init__(self, folder, password):
        super().__init__(folder, folder.with_suffix(".log"), port=free_port(), password=password)
        self.config |= {"synchronous_standby_names": "*", "wal_keep_size": "1GB"}

    def follow(self, primary):
        """Start afresh as its standby. It commits nothing until then."""
        shutil.rmtree(self.folder, ignore_errors=True)
        copy = ["--checkpoint=fast", "--no-sync", "--write-recovery-conf", "-d", primary.url()]
        program = self._programs / "pg_basebackup"
        subprocess.run([program, *copy, "-D", self.folder / "data"], check=True, timeout=120)
        self.start()
        streaming = "SELECT FROM pg_stat_replication WHERE state = 'streaming'"
        eventually(lambda: primary.execute(streaming))

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            return connection.execute(statement).fetchall()


class PostgresPair:
    """It stands in for one server. `stop` and `kill` take the primary, and `start` fails over."""

    def __init__(self, folder):
        password = secrets.token_hex(16)
        self._nodes = [Node(folder / f"postgres-{index}", password) for index in range(2)]
        self.primary, self.standby = self._nodes
        self.primary.start()
        self.standby.follow(self.primary)

    def url(self, database="postgres"):
        first, second = self._nodes
        both = second.url(database).replace("@", f"@{LOOPBACK}:{first.port},")
        return f"{both}?target_session_attrs=read-write"

    def stop(self):
        self.primary.stop()

    def kill(self):
        self.primary.kill()

    def start(self):
        self.primary, self.standby = self.standby, self.primary
        assert self.primary.execute("SELECT pg_promote()") == [(True,)]
        self.standby.follow(self.primary)


class ReplicatedServers(Servers):
    @cached_property
    def postgres(self):
        pair = PostgresPair(self.folder)
        self._started += [pair.primary, pair.standby]
        return pair
