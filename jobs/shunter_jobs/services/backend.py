"""The backend of a Django process: straight to the database, in the caller's transaction."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from asgiref.sync import sync_to_async
from django.db import InterfaceError, OperationalError, connection
from django.db.models import QuerySet

from shunter.client.http import RESULTS_AT_ONCE, TREE_RESULTS_AT_ONCE
from shunter.client.records import Record
from shunter.errors import Unavailable
from shunter.protocol.references import Reference
from shunter.protocol.spec import Submission
from shunter.protocol.states import FINAL, State
from shunter_jobs.models import Job, LogPiece
from shunter_jobs.queries import access, filters, polling, records
from shunter_jobs.services import control, events
from shunter_jobs.services.files import storage
from shunter_jobs.services.submission import submit, submit_many

T = TypeVar("T")


class DjangoBackend:
    """It acts as `user`. With none it is the project's own code, which may do anything."""

    def __init__(self, user: access.User = None) -> None:
        self._user = user

    async def off_loop(self, function: Callable[[], T], *, ahead: bool = False) -> T:
        """On the thread of Django's own async queries, and so in the same transaction."""
        return await sync_to_async(_reconnecting)(function)

    def submit(self, submission: Submission) -> int:
        return submit(submission, self._user)

    def submit_batch(self, submission: Submission) -> int:
        return submit_many(submission, self._user).pk

    def store_file(self, path: Path, name: str) -> Reference:
        size = path.stat().st_size
        storage.check_room(self._user, name, size)
        with path.open("rb") as source:
            return storage.store(source, size, name, self._user and self._user.pk).reference

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        with storage.read(storage.find(reference["$file"], self._user)) as source:
            shutil.copyfileobj(source, sink)

    def job(self, job_id: int) -> Record:
        return records.job(job_id, self._user)

    def wait(self, job_id: int, timeout: float | None) -> Record:
        if (record := self.job(job_id))["state"] in FINAL:
            return record
        jobs = Job.objects.filter(id=job_id)
        polling.refuse_endless_wait(jobs)
        polling.until(lambda: polling.have_ended(jobs), timeout)
        return self.job(job_id)

    def outcomes(self, job_ids: Sequence[int]) -> dict[int, Record | None]:
        ended, unknown = records.outcomes(job_ids, self._user)
        return {each["id"]: each for each in ended} | dict.fromkeys(unknown)

    def log(self, job_id: int) -> Iterator[Record]:
        pieces = LogPiece.objects.filter(job=records.load_job(job_id, self._user))
        return iter(pieces.order_by("attempt", "position").values("attempt", "text"))

    def children(self, job_id: int) -> list[int]:
        children = Job.objects.filter(parent=records.load_job(job_id, self._user))
        return sorted(children.values_list("id", flat=True))

    def cancel(self, job_id: int) -> bool:
        return bool(control.cancel(records.one_job(job_id, self._user), self._user))

    def send_event(self, job_id: int, name: str, value: object) -> None:
        events.send(job_id, name, value, self._user)

    def batch(self, batch_id: int) -> Record:
        return records.batch_records([records.one_batch(batch_id, self._user)])[0]

    def wait_batch(self, batch_id: int, timeout: float | None) -> Record:
        jobs = records.one_batch(batch_id, self._user).jobs.all()
        polling.refuse_endless_wait(jobs)
        polling.until(lambda: polling.have_ended(jobs), timeout)
        return self.batch(batch_id)

    def results(self, batch_id: int) -> Iterator[Record]:
        batch = records.one_batch(batch_id, self._user)
        return _pages(partial(records.result_page, batch, limit=RESULTS_AT_ONCE))

    def stand_ins(self, batch_id: int) -> dict[int, int]:
        return dict(records.one_batch(batch_id, self._user).stand_ins.values_list("row", "job"))

    def cancel_batch(self, batch_id: int) -> int:
        return control.cancel(records.one_batch(batch_id, self._user).jobs.all(), self._user)

    def retry_batch(self, batch_id: int, *, start_over: bool = False) -> int:
        failed = records.one_batch(batch_id, self._user).jobs.filter(state=State.FAILED)
        return control.retry(failed, self._user, start_over=start_over)

    def tree(self, job_id: int) -> Record:
        return records.tree(job_id, self._user)

    def wait_tree(self, job_id: int, timeout: float | None) -> Record:
        polling.refuse_endless_wait(self._tree(job_id))
        watcher = polling.TreeWatcher()
        polling.until(lambda: not watcher.unfinished({job_id}), timeout)
        return self.tree(job_id)

    def tree_results(self, job_id: int) -> Iterator[Record]:
        page = partial(records.tree_result_page, job_id, self._user, limit=TREE_RESULTS_AT_ONCE)
        return _pages(page)

    def cancel_tree(self, job_id: int) -> int:
        records.one_job(job_id, self._user)
        return control.cancel_tree(job_id, self._user)

    def retry_tree(self, job_id: int, *, start_over: bool = False) -> int:
        failed = self._tree(job_id).filter(state=State.FAILED)
        return control.retry(failed, self._user, start_over=start_over)

    def _tree(self, job_id: int) -> QuerySet[Job]:
        records.one_job(job_id, self._user)
        return filters.JobFilter(tree=job_id).jobs(self._user)


def _pages(read: Callable[[str], tuple[Sequence[Record], str | None]]) -> Iterator[Record]:
    cursor: str | None = ""
    while cursor is not None:
        found, cursor = read(cursor)
        yield from found


def _reconnecting(function: Callable[[], T]) -> T:
    """Outside a request, nothing else would replace that thread's broken connection."""
    try:
        return function()
    except (InterfaceError, OperationalError) as error:
        if connection.in_atomic_block:
            raise
        connection.close()
        raise Unavailable(f"Cannot reach the database: {' '.join(str(error).split())}.") from error
