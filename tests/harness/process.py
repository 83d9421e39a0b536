import os
import signal
from pathlib import Path

from shunter_site.local.process import Process, signal_all
from tests.harness.waiting import eventually

PROJECT = Path(__file__).parents[2]


def clean_environment():
    """This process's environment, without whatever points at an installation."""
    prefixes = ("SHUNTER_", "DJANGO_", "CELERY_", "PG")
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "SHUNTER_SERVERS" or not name.startswith(prefixes)
    }
    return {**kept, "PYTHONPATH": str(PROJECT), "PYTHONUNBUFFERED": "1"}


class Freezable:
    """Stops a process and its descendants dead, as a suspended machine would."""

    def freeze(self):
        signal_all(self.family(), signal.SIGSTOP)

    def resume(self):
        signal_all(self.family(), signal.SIGCONT)


class Running(Freezable, Process):
    """One of Shunter's processes. `kill` takes its children too; `send_signal` does not."""

    name = None

    def wait_for(self, condition, timeout=60):
        """Like `eventually`, but fails at once, with the log, if the process ends."""

        def holds():
            ended = not self.running
            value = condition()
            assert value or not ended, f"Ended with status {self.exit_code}:\n{self.log}"
            return value

        return eventually(holds, timeout)
