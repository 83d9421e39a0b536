"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from shunter_site.local.files import open_private

# The shell waits on a pipe that only we hold. It closes however we end, even by `kill -9`.
_TETHER = 'read _; kill -s "$1" -- "-$2"; kill -s CONT -- "-$2"'


class Process:
    """A program in a session of its own, so that Ctrl-C reaches only the parent."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        log_file: Path | None,
        stop_signal: signal.Signals = signal.SIGTERM,
        abort_signal: signal.Signals = signal.SIGKILL,
        **popen_options: Any,
    ) -> None:
        self.log_file = log_file
        self._stop_signal = stop_signal
        self._log_start = 0
        with ExitStack() as stack:
            if log_file:
                output = stack.enter_context(open_private(log_file, "ab"))
                self._log_start = output.tell()
                popen_options |= {"stdout": output, "stderr": output}
            self._child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, start_new_session=True, **popen_options
            )
        self.pid = self._child.pid
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "tether", abort_signal.name[3:], str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def running(self) -> bool:
        return self.exit_code is None

    @property
    def log(self) -> str:
        """What this process has printed, if that goes to a file."""
        if not self.log_file:
            return ""
        with self.log_file.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def family(self) -> list[psutil.Process]:
        """The process and all its descendants."""
        with suppress(psutil.NoSuchProcess):
            if self.running:
                parent = psutil.Process(self.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float | None = None) -> int:
        return self._child.wait(timeout)

    def stop(self, grace: float = 20) -> int:
        """Ask the process to end, and kill whatever is left of it after `grace` seconds."""
        family = self.family()
        try:
            self.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace)
        except KeyboardInterrupt:
            # Pass the hurry on: at a second signal, a worker hands its jobs back.
            self.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.wait(3)
        finally:
            self.kill()
            signal_all(family, signal.SIGKILL)
        return self.wait()

    def kill(self) -> None:
        """Kill the process with everything it started."""
        if self._tether.returncode is not None:
            return
        signal_all(self.family(), signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._tether.kill()
        self._tether.communicate()
        self.wait()


def signal_all(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
