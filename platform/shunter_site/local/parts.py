"""Shunter's own processes in a local instance."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from shunter_site.local.ports import is_listening
from shunter_site.local.process import Process
from shunter_site.local.service import Service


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
