"""A running job's way to its files. It needs the site's address, and no token."""

import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

from shunter import instance
from shunter.client import backend
from shunter.errors import InvalidInput, Unavailable
from shunter.protocol.references import Reference
from shunter.protocol.wire import Work
from shunter.sdk import context, scratch

if TYPE_CHECKING:
    from shunter.client.http import HttpBackend

PATIENCE = 15 * 60  # seconds for which one transfer waits for the site

_opening = threading.Lock()  # A job's threads may reach for their first file at once.


class AttemptFiles:
    def __init__(self, job: int, signature: str, chunk: Sequence[Work] = ()) -> None:
        self.signature = signature
        self._job = job
        self._chunk = chunk
        self._scratch = scratch.Folder()
        self.folder = self._scratch.path

    def store_file(self, path: Path, name: str) -> Reference:
        return self._store(self._job).store_file(path, name)

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        # The site gives a file only to a job that it belongs to.
        name = reference["$file"].encode()
        given_to = (work.job for work in self._chunk if name in bytes(work.arguments))
        self._store(next(given_to, self._job)).fetch_file(reference, sink)

    def for_checkpoints(self) -> backend.FileStore:
        return self._store(self._job, checkpoint="true")

    def close(self) -> None:
        self._scratch.remove()

    def _store(self, job: int, **query: str) -> backend.FileStore:
        if not self.signature:  # A test runs the job, with no dispatcher.
            return backend.chosen()
        from shunter.client.transfers import Transfers

        if not (url := instance.setting("SHUNTER_URL")):
            raise InvalidInput(
                "This job uses files, but its worker does not know the site's address. "
                "Set SHUNTER_URL for the worker, start it again and retry the job."
            )
        query["signature"] = self.signature
        return Transfers(_site(url), f"attempts/{job}/files", query, _keep_waiting)


def files_of(running: context.Running) -> AttemptFiles:
    with _opening:
        if not isinstance(running.files, AttemptFiles):
            running.files = AttemptFiles(running.work.job, running.signature, running.chunk)
        return running.files


def pass_on(running: context.Running, work: Work, signature: str) -> None:
    """A parked attempt goes on as its job's next one."""
    running.work, running.signature = work, signature
    if isinstance(running.files, AttemptFiles):
        running.files.signature = signature


@cache
def _site(url: str) -> "HttpBackend":
    from shunter.client.http import HttpBackend

    return HttpBackend(url, token="")


def _keep_waiting(error: Unavailable, tries: int, seconds: float) -> bool:
    if tries == 2:  # The first failure is often just a connection that had gone stale.
        print(f"Waiting for the site, to move a file. {error}", file=sys.stderr)
    return seconds < PATIENCE
