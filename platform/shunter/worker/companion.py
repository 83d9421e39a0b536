"""A process that lives as long as the worker, for code that must run once and not in a job.

It is `python -m MODULE`, with the jobs' modules as its arguments. A line on its standard input
says that the worker is draining, and the end of that input that the worker has stopped.
"""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from shunter.worker.executor.shutdown import EXIT_SECONDS


class Companion:
    def __init__(self, module: str, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=env,
            start_new_session=True,  # so that Ctrl-C reaches the worker alone
        )

    def announce_drain(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.write(b"\n")

    def close(self) -> None:
        try:
            self.process.communicate(timeout=2 * EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
