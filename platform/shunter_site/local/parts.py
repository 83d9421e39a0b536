"""Shunter's own processes in a local instance."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

from shunter_site.local.ports import is_listening
from shunter_site.local.process import Process
from shunter_site.local.service import Service

_GRACE_SECONDS = 10
_JOINING_SECONDS = 30  # A broker that is not ours may be away, and the site is of use meanwhile.


class Part(Service):
    """One `shunter` command. Without a log file, it writes where we do."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        log_file: Path | None,
        port: int | None = None,
    ) -> None:
        self.name = command[0]
        self._command = [sys.executable, "-P", "-m", "shunter", *command]
        self._env = env
        self._log_file = log_file
        self._port = port

    def launch(self) -> None:
        self.process = Process(self._command, env=self._env, log_file=self._log_file)

    def is_ready(self) -> bool:
        return self.process.running and (self._port is None or is_listening(self._port))


class WorkerPart(Part):
    """When it is launched again, the one before finishes its jobs beside the new one."""

    def __init__(
        self, arguments: Sequence[str], env: Mapping[str, str], log_file: Path | None
    ) -> None:
        super().__init__(["worker", *arguments], env, log_file)
        self._launched: list[Process] = []
        self._launching = threading.Lock()

    def launch(self) -> None:
        with self._launching:
            super().launch()
            if self._launched:
                self._launched[-1].send_signal(signal.SIGTERM)
            for ended in [each for each in self._launched if not each.running]:
                ended.kill()
                self._launched.remove(ended)
            self._launched.append(self.process)

    def stop(self) -> None:
        """At the first signal a worker finishes its jobs, and at the second it hands them back."""
        deadline = time.monotonic() + _GRACE_SECONDS
        with ExitStack() as stopping, suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            for process in self._launched:
                stopping.callback(process.stop)
            self.process.send_signal(signal.SIGTERM)
            for process in self._launched:
                process.wait(max(deadline - time.monotonic(), 0))


class JoiningWorkerPart(WorkerPart):
    """Ready once it has joined: until then the site knows none of its job types."""

    def __init__(
        self, arguments: Sequence[str], env: Mapping[str, str], log_file: Path | None, database: str
    ) -> None:
        super().__init__(arguments, env, log_file)
        self._database = database
        self._earlier_workers = self._workers()
        self._patience_ends = time.monotonic() + _JOINING_SECONDS

    def is_ready(self) -> bool:
        return super().is_ready() and (
            time.monotonic() > self._patience_ends or self._workers() > self._earlier_workers
        )

    def _workers(self) -> int:
        try:
            with psycopg.connect(self._database, connect_timeout=5) as connection:
                return connection.execute("SELECT FROM shunter_worker").rowcount
        except psycopg.OperationalError:
            return 0
