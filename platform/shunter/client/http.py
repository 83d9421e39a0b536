"""The backend that talks to a site's API."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import msgspec

from shunter.client.api import CONNECTIONS, ApiClient, new_key
from shunter.client.records import Record
from shunter.client.transfers import Transfers
from shunter.protocol.references import Reference
from shunter.protocol.spec import Submission
from shunter.protocol.states import FINAL

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

RESULTS_AT_ONCE = 5_000
TREE_RESULTS_AT_ONCE = 50_000  # since each page walks the whole tree
_TRANSFER_TRIES = 4


class HttpBackend(ApiClient):
    async def off_loop(self, function: Callable[[], T], *, ahead: bool = False) -> T:
        import asyncio  # The command line starts without it.

        threads = _threads(os.getpid(), ahead)
        return await asyncio.wrap_future(threads.submit(copy_context().run, function))

    def submit(self, submission: Submission) -> int:
        body = {**_body(submission), "args": submission.arguments[0]}
        return self.create("jobs", body, submission.trace or {})

    def submit_batch(self, submission: Submission) -> int:
        body = {**_body(submission), "args": submission.arguments}
        return self.create("batches", body, submission.trace or {})

    def job(self, job_id: int) -> Record:
        return dict(self.get(f"jobs/{job_id}"))

    def wait(self, job_id: int, timeout: float | None) -> Record:
        return self._wait(f"jobs/{job_id}/wait", timeout, lambda job: job["state"] in FINAL)

    def outcomes(self, job_ids: Sequence[int]) -> dict[int, Record | None]:
        found = self.post("jobs/results", {"ids": job_ids}, resend=True)
        return {each["id"]: each for each in found["items"]} | dict.fromkeys(found["unknown"])

    def log(self, job_id: int) -> Iterator[Record]:
        page = self.get(f"jobs/{job_id}/logs")
        while page["items"]:
            yield from page["items"]
            if page["finished"]:
                return
            page = self.get(f"jobs/{job_id}/logs", cursor=page["next"])

    def children(self, job_id: int) -> list[int]:
        self.job(job_id)
        return sorted(each["id"] for each in self.pages("jobs", parent=job_id, limit=1_000))

    def cancel(self, job_id: int) -> bool:
        return bool(self.post(f"jobs/{job_id}/cancel")["count"])

    def send_event(self, job_id: int, name: str, value: object) -> None:
        event = {"name": name, "value": value, "idempotency_key": new_key()}
        self.post(f"jobs/{job_id}/events", event, resend=True)

    def batch(self, batch_id: int) -> Record:
        return dict(self.get(f"batches/{batch_id}"))

    def wait_batch(self, batch_id: int, timeout: float | None) -> Record:
        return self._wait(f"batches/{batch_id}/wait", timeout, lambda batch: batch["finished"])

    def results(self, batch_id: int) -> Iterator[Record]:
        return self.pages(f"batches/{batch_id}/results", limit=RESULTS_AT_ONCE)

    def stand_ins(self, batch_id: int) -> dict[int, int]:
        return {each["row"]: each["job"] for each in self.pages(f"batches/{batch_id}/stand-ins")}

    def cancel_batch(self, batch_id: int) -> int:
        return int(self.post(f"batches/{batch_id}/cancel")["count"])

    def retry_batch(self, batch_id: int) -> int:
        return int(self.post(f"batches/{batch_id}/retry")["count"])

    def tree(self, job_id: int) -> Record:
        return dict(self.get(f"jobs/{job_id}/tree"))

    def wait_tree(self, job_id: int, timeout: float | None) -> Record:
        return self._wait(f"jobs/{job_id}/tree/wait", timeout, lambda tree: tree["finished"])

    def tree_results(self, job_id: int) -> Iterator[Record]:
        return self.pages(f"jobs/{job_id}/tree/results", limit=TREE_RESULTS_AT_ONCE)

    def cancel_tree(self, job_id: int) -> int:
        return int(self.post(f"jobs/{job_id}/tree/cancel")["count"])

    def retry_tree(self, job_id: int) -> int:
        return int(self.post(f"jobs/{job_id}/tree/retry")["count"])

    def store_file(self, path: Path, name: str) -> Reference:
        return self._transfers().store_file(path, name)

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        self._transfers().fetch_file(reference, sink)

    def _transfers(self) -> Transfers:
        return Transfers(self, "files", {}, lambda _error, tries, _seconds: tries < _TRANSFER_TRIES)

    def _wait(self, path: str, timeout: float | None, done: Callable[[Record], bool]) -> Record:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            record: Record = self.poll(path, deadline - time.monotonic())
            if done(record) or time.monotonic() >= deadline:
                return record


@cache
def _threads(pid: int, ahead: bool) -> "Executor":
    """Not the loop's own, where a flood of submissions would hold up its look-ups of names."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(CONNECTIONS // 2, "shunter-client")


def _body(submission: Submission) -> dict[str, Any]:
    options = msgspec.to_builtins(submission.options)
    for name in options.keys() & {"after", "after_finished"}:
        options[name] = list(map(str, getattr(submission.options, name)))
    return {"type": submission.type, "options": options, "spec": submission.spec}
