"""A durable job's children. They are stored as they are submitted, so they can be waited for."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from shunter import limits
from shunter.client.backend import Backend
from shunter.client.records import Record
from shunter.client.waiting import Waiter, blocking, finish, on_loop
from shunter.errors import Fail, InvalidInput
from shunter.parsing.values import parse_duration
from shunter.protocol.references import Reference
from shunter.protocol.saving import CIRCULAR, Act, BatchEnd, Entry, Kind, ReadResults, Result
from shunter.protocol.spec import Child
from shunter.protocol.states import State
from shunter.sdk import arguments, tracing
from shunter.sdk.durable import actions
from shunter.sdk.durable.actions import Action
from shunter.sdk.durable.journal import digest_of
from shunter.sdk.durable.modes import Mode, Modes
from shunter.sdk.file import destination
from shunter.sdk.handles import Batch, Handle, Timeout, Tree, Typed

T = TypeVar("T")

# A file that is made anew in each replay may differ in its bytes.
_FILE = re.compile(rb'\{"\$file":"[0-9a-f]{32}",("name":"(?:[^"\\]|\\.)*"),"size":\d+\}')
_put_off: ContextVar[list[Action] | None] = ContextVar("shunter_put_off", default=None)


def submit(modes: Modes, child: Child, job_type: Typed | None) -> Any:
    submission, journal = child.submission, modes.journal
    given = _FILE.sub(rb"\1", b"\n".join(submission.arguments))
    asked = journal.begin(Kind.SUBMIT, submission.type, digest_of([child.batch, given]))
    journal.count_children(len(submission.arguments))
    if len(given) > limits.CHILDREN_BYTES:
        journal.fail(
            f"The job submitted more than {limits.CHILDREN_BYTES // limits.MIB} MiB of jobs at "
            "once. Submit several batches."
        )
    kind = ChildBatch if child.batch else ChildHandle
    handle = kind(0, cast(Backend, _Home(modes)), job_type)

    if isinstance(handle, ChildBatch):
        handle.rows = len(submission.arguments)

    async def store(mode: Mode) -> None:
        entry = await _act(mode, asked, child)
        handle._number = entry.job or entry.batch or 0

    def hand_in(_: Child) -> tuple[int, Any]:
        if (put_off := _put_off.get()) is None:
            finish(store(modes.blocking))
        else:
            put_off.append(store(modes.concurrent))
        return handle._number, put_off  # With a list, the span gets no id.

    if asked.key in journal.entries:
        hand_in(child)
    else:
        tracing.send(child, hand_in)
    return handle


async def submit_on_loop(submitting: Callable[[], T]) -> T:
    """Call what submits, and await the storing that it would have blocked for."""
    put_off: list[Action] = []
    token = _put_off.set(put_off)
    try:
        handle = submitting()
    finally:
        _put_off.reset(token)
    for action in put_off:
        await action
    return handle


class _Home:
    """What a child's handle has in place of a backend."""

    def __init__(self, modes: Modes) -> None:
        self.modes = modes

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Fail(
            "A durable job can wait for its children, cancel them and send them events. "
            "Anything else about them would differ in a replay, so ask for it in a step."
        )

    async def off_loop(self, function: Callable[[], T]) -> T:
        return function()

    def store_file(self, path: Path, name: str) -> Reference:
        return destination().store_file(path, name)

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        destination().fetch_file(reference, sink)

    def cancel(self, job_id: int) -> bool:
        return bool(self._steer(Entry("", Kind.CANCEL, f"job {job_id}", job=job_id)))

    def cancel_batch(self, batch_id: int) -> int:
        return int(self._steer(Entry("", Kind.CANCEL, f"batch {batch_id}", batch=batch_id)))

    def cancel_tree(self, job_id: int) -> int:
        name = f"the tree of job {job_id}"
        return int(self._steer(Entry("", Kind.CANCEL, name, job=job_id, tree=True)))

    def send_event(self, job_id: int, name: str, value: object) -> None:
        data = Raw(arguments.encode(value))
        self._steer(Entry("", Kind.SEND, name, str(job_id), data, job=job_id))

    def _steer(self, entry: Entry) -> Any:
        entry.key = self.modes.journal.begin(entry.kind, entry.name, entry.digest).key
        return msgspec.json.decode(finish(_act(self.modes.blocking, entry)).value)

    def mode(self, waiter: Waiter, instead: str) -> Mode:
        return self.modes.for_wait(instead) if waiter is blocking else self.modes.concurrent


class ChildHandle(Handle[Any]):
    @property
    def tree(self) -> Tree:
        return ChildTree(self._number, self._home)

    async def _ended(self, waiter: Waiter, timeout: Timeout) -> Record:
        if self._success:
            return self._success
        mode = cast(_Home, self._home).mode(waiter, "handle")
        asked = mode.journal.begin(Kind.JOB, f"job {self.id}")
        asked.job = self.id
        entry = await _wait(mode, asked, timeout)
        return _record(msgspec.json.decode(entry.value, type=Result))


class ChildBatch(Batch[Any]):
    rows = 0  # that were submitted

    def as_completed(self, timeout: Timeout = None) -> Any:
        """A replay must meet them in the same order, so they come once all have ended."""
        return _InOrder(self, timeout)

    async def _wait(self, waiter: Waiter, timeout: Timeout) -> dict[str, int]:
        end = await self._end(cast(_Home, self._home).mode(waiter, "batch"), timeout)
        counts = dict.fromkeys(map(str, State), 0)
        counts[State.SUCCEEDED] = end.total - len(end.unsuccessful)
        for state in end.unsuccessful.values():
            counts[state] += 1
        return counts

    async def _records(self, waiter: Waiter, timeout: Timeout) -> list[Record]:
        mode = cast(_Home, self._home).mode(waiter, "batch")
        end = await self._end(mode, timeout)
        records: list[Record] = []
        after, more, size = 0, True, 0
        while more:
            page = await mode.ask(ReadResults(self.ref, after))
            for each in page.results:
                each.state = end.unsuccessful.get(each.id, each.state)
                size += len(each.result)
                records.append(_record(each))
            if size > limits.PARENT_RESULTS_BYTES:
                mode.journal.fail(
                    f"The results of {self._kind} {self.id} are over the limit of "
                    f"{limits.PARENT_RESULTS_BYTES // limits.MIB} MiB. Have its jobs return less."
                )
            after, more = page.cursor, page.more
        return records

    async def _results(
        self, waiter: Waiter, timeout: Timeout, return_exceptions: bool
    ) -> list[Any]:
        if len(records := await self._records(waiter, timeout)) < self.rows:
            raise Fail(
                f"Batch {self.id} left out rows whose unique keys other jobs held, so its results "
                "would not line up with them. Submit those one by one, or use as_completed()."
            )
        return self._values(records, return_exceptions)

    async def _end(self, mode: Mode, timeout: Timeout) -> BatchEnd:
        entry = await _wait(mode, self._begin_wait(mode), timeout)
        return msgspec.json.decode(entry.value, type=BatchEnd)

    def _begin_wait(self, mode: Mode) -> Entry:
        return replace(mode.journal.begin(Kind.BATCH, f"batch {self.id}"), batch=self.id)

    def _handle_of(self, record: Record) -> Handle[Any]:
        # The job may wait for its own children's trees, but not for those further down.
        handle = (Handle if self._grows else ChildHandle)(record["id"], self._home, self._type)
        handle._success = record
        return handle


class ChildTree(ChildBatch, Tree):
    def _begin_wait(self, mode: Mode) -> Entry:
        return replace(mode.journal.begin(Kind.TREE, f"the tree of job {self.id}"), job=self.id)


class _InOrder:
    def __init__(self, batch: ChildBatch, timeout: Timeout) -> None:
        self._batch = batch
        self._timeout = timeout

    def __iter__(self) -> Iterator[Handle[Any]]:
        return map(self._batch._handle_of, finish(self._batch._records(blocking, self._timeout)))

    async def __aiter__(self) -> AsyncIterator[Handle[Any]]:
        for record in await self._batch._records(on_loop, self._timeout):
            yield self._batch._handle_of(record)


async def _act(mode: Mode, asked: Entry, child: Child | None = None) -> Entry:
    """What the site refuses is raised in the job, and is stored as a step's exception is."""
    journal = mode.journal
    if asked.key not in journal.entries:
        await mode.store()
        [entry] = (await mode.ask(Act(asked, child))).entries
        if entry.error:
            journal.note_failure(entry)
        else:
            journal.entries[asked.key] = entry
    else:
        entry = journal.entries[asked.key]
    if entry.error:
        raise InvalidInput(entry.error)
    return entry


async def _wait(mode: Mode, asked: Entry, timeout: Timeout) -> Entry:
    entry = await actions.wait(mode, asked, None if timeout is None else parse_duration(timeout))
    if entry.error == CIRCULAR:
        raise InvalidInput(
            f"The job cannot wait for {asked.name}. {CIRCULAR} A repeated key has closed a circle: "
            "catch this, or wait for the first job's tree instead."
        )
    if bytes(entry.value) == b"null":
        raise TimeoutError(f"{asked.name.capitalize()} has not ended in time.")
    return entry


def _record(result: Result) -> Record:
    return msgspec.structs.asdict(result) | {"result": msgspec.json.decode(result.result)}
