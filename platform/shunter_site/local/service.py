"""What the servers and Shunter's own parts have in common: start, become ready, stop."""

import time
from abc import ABC, abstractmethod

from shunter.errors import Unavailable
from shunter.logs import mask_passwords
from shunter_site.local.process import Process

_START_TIMEOUT = 300  # Crash recovery of a large database takes minutes.
_QUOTED_LINES = 8


class Service(ABC):
    name: str
    process: Process

    @abstractmethod
    def launch(self) -> None:
        """Start the process without waiting for it."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not self.is_ready():
            if not self.process.running:
                raise failure(f"{self.name} stopped while starting", self.process)
            if time.monotonic() > deadline:
                raise failure(f"{self.name} did not start in {_START_TIMEOUT} s", self.process)
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()


def failure(what: str, process: Process) -> Unavailable:
    if not process.log_file:
        return Unavailable(f"{what}. Its last words are above.")
    last_lines = "\n".join(process.log.strip().splitlines()[-_QUOTED_LINES:])
    return Unavailable(f"{what}. The end of {process.log_file}:\n{mask_passwords(last_lines)}")
