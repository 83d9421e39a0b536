"""What a submitter holds: a handle on one job, or on a batch.

Each method that asks the backend has a twin for asyncio, whose name starts with "a".
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Protocol, overload

from msgspec import json
from msgspec.structs import replace
from typing_extensions import TypeVar

from shunter import limits
from shunter.client import backend, waiting
from shunter.client.backend import Backend, parse_id
from shunter.client.records import Record, failure
from shunter.client.waiting import Waiter, blocking, finish, on_loop
from shunter.errors import InvalidInput, JobFailed
from shunter.parsing.values import parse_duration
from shunter.protocol.options import check_name
from shunter.protocol.spec import Child, Ref
from shunter.protocol.states import FINAL, State
from shunter.sdk import arguments, context
from shunter.sdk.completion import Completion
from shunter.sdk.file import revive
from shunter.sdk.option_types import Duration
from shunter.sdk.sending import Sender

if TYPE_CHECKING:
    from shunter.sdk.results import ResultType

R = TypeVar("R", covariant=True, default=Any)
T = TypeVar("T")

Timeout = Duration | None


class Typed(Protocol):
    """The job type that a handle came from."""

    name: str

    @property
    def result_type(self) -> "ResultType": ...


class _Submitted:
    """Stored by a backend, or else the child of a running job, to be stored with its outcome."""

    _kind: ClassVar[Literal["job", "batch"]]

    def __init__(
        self, number: int, home: Backend | list[Child] | None, job_type: Typed | None = None
    ) -> None:
        """With no `home`, it asks whichever backend is chosen at the time."""
        self._number = number
        self._home = home
        self._type = job_type

    @property
    def id(self) -> int:
        if self._home is not None:
            self._backend()
        return self._number

    @property
    def ref(self) -> Ref:
        """What `after=` takes from it."""
        if not isinstance(self._home, list):
            return Ref(self._kind, self._number)
        running = context.running()
        if running is None or running.children is not self._home:
            raise InvalidInput(f"this {self._kind} was submitted by another attempt.")
        return Ref("sibling", self._number)

    def __repr__(self) -> str:
        stored = "not yet stored" if isinstance(self._home, list) else self._number
        return f"<{self._kind} {stored}>"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or self._number != other._number:
            return False
        return self._place() is other._place()

    def __hash__(self) -> int:
        return hash(self._number)

    def __reduce__(self) -> tuple[Any, ...]:
        """The site's address and token stay behind, as does a durable parent's journal."""
        kind = next(each for each in type(self).__mro__ if each.__module__ == __name__)
        return _unpickle, (kind, self.id, self._type and self._type.name)

    def _place(self) -> Backend | list[Child]:
        return backend.chosen() if self._home is None else self._home

    def _backend(self) -> Backend:
        if isinstance(home := self._place(), list):
            raise InvalidInput(
                f"A {self._kind} submitted inside a job exists only once that job has succeeded, "
                "so it has no id and cannot be waited for. Submit the next step with after=..., "
                "or give the job durable=True."
            )
        return home

    async def _off_loop(self, function: Callable[[], T]) -> T:
        return await self._backend().off_loop(function)

    def _value(self, record: Record) -> Any:
        if record["state"] != State.SUCCEEDED:
            raise failure(record)
        read = self._type.result_type.read if self._type else revive
        return read(record["result"], self._backend())


class Handle(_Submitted, Generic[R]):
    """One job. Awaiting it gives its result."""

    _kind = "job"
    _success: Record | None = None  # if `as_completed` saw it, for a success is final

    @property
    def tree(self) -> "Tree":
        """This job and all its descendants."""
        return Tree(self._number, self._home)

    @property
    def state(self) -> State:
        return State(self.info()["state"])

    def info(self) -> Record:
        """All that is known about the job, as `shunter show --json` prints it."""
        return self._backend().job(self.id)

    def wait(self, timeout: Timeout = None) -> State:
        """The final state. Raises `TimeoutError`, which leaves the job as it is."""
        return State(finish(self._ended(blocking, timeout))["state"])

    def result(self, timeout: Timeout = None) -> R:
        """What the job returned, as its function's return type if known. Raises `JobFailed`."""
        return self._value(finish(self._ended(blocking, timeout)))  # type: ignore[no-any-return]

    def cancel(self) -> bool:
        """False if the job had already ended."""
        return self._backend().cancel(self.id)

    def send(self, name: str, value: object = None) -> None:
        """Answer the job's `wait_for(name)`, now or when it comes to it. Stored on return."""
        home = self._backend()
        try:
            name = check_name(name)
            arguments.check_size(data := arguments.encode(value), limits.RESULT_BYTES)
        except InvalidInput as error:
            raise InvalidInput(f"The event cannot be sent: {error}") from None
        home.send_event(self.id, name, json.decode(Sender(home).send(data)))

    def logs(self, attempt: int | None = None) -> str:
        """What the job has printed and logged so far, in one attempt or in all."""
        pieces = self._backend().log(self.id)
        return "".join(each["text"] for each in pieces if attempt in (None, each["attempt"]))

    def children(self) -> "list[Handle[Any]]":
        """The stored jobs that this one submitted, in that order."""
        home = self._backend()
        return [Handle(child, home) for child in home.children(self.id)]

    def __await__(self) -> Generator[Any, None, R]:
        return self.aresult().__await__()

    async def ainfo(self) -> Record:
        return await self._off_loop(self.info)

    async def await_end(self, timeout: Timeout = None) -> State:
        return State((await self._ended(on_loop, timeout))["state"])

    async def aresult(self, timeout: Timeout = None) -> R:
        return self._value(await self._ended(on_loop, timeout))  # type: ignore[no-any-return]

    async def acancel(self) -> bool:
        return await self._off_loop(self.cancel)

    async def asend(self, name: str, value: object = None) -> None:
        await self._off_loop(partial(self.send, name, value))

    async def alogs(self, attempt: int | None = None) -> str:
        return await self._off_loop(partial(self.logs, attempt))

    async def achildren(self) -> "list[Handle[Any]]":
        return await self._off_loop(self.children)

    async def _ended(self, waiter: Waiter, timeout: Timeout) -> Record:
        if (running := context.running()) and running.work.job == self.id:
            raise InvalidInput("A job cannot wait for itself.")
        return self._success or await waiter.job(self._backend(), self.id, _seconds(timeout))


class Batch(_Submitted, Generic[R]):
    """The jobs of one `submit_many` or one upload. Awaiting it gives their results."""

    _kind: ClassVar[Literal["job", "batch"]] = "batch"
    _grows = False

    @property
    def counts(self) -> dict[str, int]:
        """How many of its jobs are in each state."""
        return dict(self._record()["counts"])

    def wait(self, timeout: Timeout = None) -> dict[str, int]:
        """The counts, once every job has ended. Raises `TimeoutError`."""
        return finish(self._wait(blocking, timeout))

    @overload
    def results(self, timeout: Timeout = None) -> list[R]: ...
    @overload
    def results(self, timeout: Timeout = None, *, return_exceptions: Literal[False]) -> list[R]: ...
    @overload
    def results(
        self, timeout: Timeout = None, *, return_exceptions: bool
    ) -> list[R | JobFailed]: ...
    def results(self, timeout: Timeout = None, *, return_exceptions: bool = False) -> list[Any]:
        """Wait, then give a result for each row submitted, also where another job held its key.

        The first job that did not succeed raises `JobFailed`. With `return_exceptions`, that
        exception takes the job's place in the list instead.
        """
        return finish(self._results(blocking, timeout, return_exceptions))

    def as_completed(self, timeout: Timeout = None) -> Completion[Handle[R]]:
        """A handle for each job as it ends, for `for` and `async for`. Raises `TimeoutError`."""
        home, seconds = self._backend(), _seconds(timeout)
        return Completion(home, self._members, self._handle_of, seconds, grows=self._grows)

    def cancel(self) -> int:
        """Cancel the unfinished jobs, and say how many there were."""
        return self._backend().cancel_batch(self.id)

    def retry_failed(self) -> int:
        """Queue the failed jobs again, and say how many there were."""
        return self._backend().retry_batch(self.id)

    def __await__(self) -> Generator[Any, None, list[R]]:
        return self.aresults().__await__()

    async def acounts(self) -> dict[str, int]:
        return await self._off_loop(lambda: self.counts)

    async def await_end(self, timeout: Timeout = None) -> dict[str, int]:
        return await self._wait(on_loop, timeout)

    @overload
    async def aresults(self, timeout: Timeout = None) -> list[R]: ...
    @overload
    async def aresults(
        self, timeout: Timeout = None, *, return_exceptions: Literal[False]
    ) -> list[R]: ...
    @overload
    async def aresults(
        self, timeout: Timeout = None, *, return_exceptions: bool
    ) -> list[R | JobFailed]: ...
    async def aresults(
        self, timeout: Timeout = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        return await self._results(on_loop, timeout, return_exceptions)

    async def acancel(self) -> int:
        return await self._off_loop(self.cancel)

    async def aretry_failed(self) -> int:
        return await self._off_loop(self.retry_failed)

    async def _wait(self, waiter: Waiter, timeout: Timeout) -> dict[str, int]:
        record = await waiter.until(self._backend(), self._record_once_ended, _seconds(timeout))
        if not record["finished"]:
            left = record["total"] - sum(record["counts"][state] for state in FINAL)
            raise TimeoutError(
                f"{type(self).__name__} {self.id} still has {left:,} unfinished jobs."
            )
        return dict(record["counts"])

    async def _results(
        self, waiter: Waiter, timeout: Timeout, return_exceptions: bool
    ) -> list[Any]:
        home, deadline = self._backend(), waiting.deadline_in(_seconds(timeout))
        await self._wait(waiter, timeout)
        records: Iterable[Record] = self._members()
        if not self._grows and (held := await waiter.call(home, partial(home.stand_ins, self.id))):
            ids = list(set(held.values()))
            ended = await waiter.call(home, partial(waiting.outcomes, home, ids))
            holders = {}
            for id in ids:
                left = None if timeout is None else max(deadline - time.monotonic(), 0)
                holders[id] = ended.get(id) or await waiter.job(home, id, left)
            records = _in_rows(records, {row: holders[id] for row, id in held.items()})
        return await waiter.call(home, partial(self._values, records, return_exceptions))

    def _values(self, records: Iterable[Record], return_exceptions: bool) -> list[Any]:
        def value(record: Record) -> Any:
            is_kept = return_exceptions and record["state"] != State.SUCCEEDED
            return failure(record) if is_kept else self._value(record)

        return list(map(value, records))

    def _record(self) -> Record:
        return self._backend().batch(self.id)

    def _record_once_ended(self, timeout: float | None) -> Record:
        return self._backend().wait_batch(self.id, timeout)

    def _members(self) -> Iterator[Record]:
        yield from self._backend().results(self.id)

    def _handle_of(self, record: Record) -> Handle[R]:
        handle: Handle[R] = Handle(record["id"], self._home, self._type)
        if record["state"] == State.SUCCEEDED:
            handle._success = record
        return handle


class Tree(Batch[Any]):
    """A job, the jobs that it submitted, and so on. Their results are JSON values and files."""

    _kind = "job"
    _grows = True

    @property
    def ref(self) -> Ref:
        return replace(super().ref, tree=True)

    def __repr__(self) -> str:
        return f"<tree of {super().__repr__()[1:]}"

    def cancel(self) -> int:
        """Cancel the unfinished jobs, and any that they submit before they stop."""
        return self._backend().cancel_tree(self.id)

    def retry_failed(self) -> int:
        return self._backend().retry_tree(self.id)

    def _record(self) -> Record:
        return self._backend().tree(self.id)

    def _record_once_ended(self, timeout: float | None) -> Record:
        if (running := context.running()) and running.work.job == self.id:
            raise InvalidInput("A job cannot wait for its own tree.")
        return self._backend().wait_tree(self.id, timeout)

    def _members(self) -> Iterator[Record]:
        yield from self._backend().tree_results(self.id)


def get(job_id: int | str) -> Handle[Any]:
    """The handle of a stored job, whose result is JSON values and files. Raises `NotFound`."""
    handle = Handle(parse_id("job", job_id), backend.chosen())
    handle.info()
    return handle


def get_batch(batch_id: int | str) -> Batch[Any]:
    number, home = parse_id("batch", batch_id), backend.chosen()
    home.batch(number)
    return Batch(number, home)


async def aget(job_id: int | str) -> Handle[Any]:
    return await backend.chosen().off_loop(partial(get, job_id))


async def aget_batch(batch_id: int | str) -> Batch[Any]:
    return await backend.chosen().off_loop(partial(get_batch, batch_id))


def _unpickle(kind: type[_Submitted], number: int, type_name: str | None) -> _Submitted:
    from shunter.sdk.definition import named

    return kind(number, None, named(type_name) if type_name else None)


def _in_rows(own: Iterable[Record], others: dict[int, Record]) -> Iterator[Record]:
    """Each of `others` in its row, and a batch's `own` jobs in the rows between."""
    rest, row = iter(own), 0
    while record := others.get(row) or next(rest, None):
        yield record
        row += 1


def _seconds(timeout: Timeout) -> float | None:
    return None if timeout is None else parse_duration(timeout)
