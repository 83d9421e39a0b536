"""The backend that talks to a site's API."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from shunter.client.api import ApiClient, Json
from shunter.client.transfers import Transfers
from shunter.protocol.references import Reference
from shunter.protocol.spec import Submission
from shunter.protocol.states import FINAL

RESULTS_AT_ONCE = 5_000
_TRANSFER_TRIES = 4


class HttpBackend(ApiClient):
    def submit(self, submission: Submission) -> int:
        return self.create("jobs", {**_body(submission), "args": submission.arguments[0]})

    def submit_batch(self, submission: Submission) -> int:
        return self.create("batches", {**_body(submission), "args": submission.arguments})

    def job(self, job_id: int) -> Json:
        return dict(self.get(f"jobs/{job_id}"))

    def wait(self, job_id: int, timeout: float | None) -> Json:
        return self._wait(f"jobs/{job_id}/wait", timeout, lambda job: job["state"] in FINAL)

    def cancel(self, job_id: int) -> bool:
        return bool(self.post(f"jobs/{job_id}/cancel")["count"])

    def batch(self, batch_id: int) -> Json:
        return dict(self.get(f"batches/{batch_id}"))

    def wait_batch(self, batch_id: int, timeout: float | None) -> Json:
        return self._wait(f"batches/{batch_id}/wait", timeout, lambda batch: batch["finished"])

    def results(self, batch_id: int) -> Iterator[Json]:
        return self.pages(f"batches/{batch_id}/results", limit=RESULTS_AT_ONCE)

    def cancel_batch(self, batch_id: int) -> int:
        return int(self.post(f"batches/{batch_id}/cancel")["count"])

    def retry_batch(self, batch_id: int) -> int:
        return int(self.post(f"batches/{batch_id}/retry")["count"])

    def store_file(self, path: Path, name: str) -> Reference:
        return self._transfers().store_file(path, name)

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        self._transfers().fetch_file(reference, sink)

    def _transfers(self) -> Transfers:
        return Transfers(self, "files", {}, lambda _error, tries, _seconds: tries < _TRANSFER_TRIES)

    def _wait(self, path: str, timeout: float | None, done: Callable[[Json], bool]) -> Json:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            record: Json = self.poll(path, deadline - time.monotonic())
            if done(record) or time.monotonic() >= deadline:
                return record


def _body(submission: Submission) -> dict[str, Any]:
    options = msgspec.to_builtins(submission.options)
    for name in options.keys() & {"after", "after_finished"}:
        options[name] = [f"{ref['kind']}:{ref['id']}" for ref in options[name]]
    return {"type": submission.type, "options": options, "spec": submission.spec}
