"""Submitting jobs: through their type, or by its name alone."""

import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from msgspec import Raw, json, structs

from shunter import limits
from shunter.client import backend
from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.protocol.options import OF_SHARING, check_name, parse_options
from shunter.protocol.references import MARK
from shunter.protocol.schemas import InvalidArguments
from shunter.protocol.spec import Child, Options, ScheduleSpec, Submission
from shunter.sdk import context, tracing
from shunter.sdk.arguments import check_size, encode
from shunter.sdk.file import by_token
from shunter.sdk.handles import Batch, Handle, Typed
from shunter.sdk.option_types import JobOptions
from shunter.sdk.sending import Sender

if TYPE_CHECKING:
    from shunter.sdk.definition import JobType

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
H = TypeVar("H", Handle[Any], Batch[Any])

Arguments = Mapping[str, object]
Rows = Iterable[Arguments]

_OF_THE_TYPE = ("name", "public", "durable", "aliases", *OF_SHARING)
_adopting = threading.Lock()  # A job's threads may submit at once.


class Submitter(Generic[P, R]):
    """A job type with options for the jobs that are submitted through it.

    `R` is what the function returns. The first overload of each pair is that of an `async def`.
    """

    def __init__(self, job_type: "JobType[P, R]", options: Options) -> None:
        self._type = job_type
        self._options = options

    def options(self, **options: Unpack[JobOptions]) -> "Submitter[P, R]":
        return Submitter(self._type, _job_options(options).over(self._options))

    @overload
    def submit(
        self: "Submitter[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[Any]:
        signature = self._type.signature
        data = signature.encode(signature.bind(args, kwargs) if args else kwargs)
        return hand_in(Handle, self._submission(_one(data)), self._type)

    @overload
    def submit_many(self: "Submitter[P, Coroutine[Any, Any, T]]", arguments: Rows) -> Batch[T]: ...
    @overload
    def submit_many(self, arguments: Rows) -> Batch[R]: ...
    def submit_many(self, arguments: Rows) -> Batch[Any]:
        """One job for each dict of arguments. All are accepted, or none."""
        rows = _many(arguments, self._type.signature.encode)
        return hand_in(Batch, self._submission(rows), self._type)

    @overload
    async def asubmit(
        self: "Submitter[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]: ...
    @overload
    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[Any]:
        return await _off_loop(lambda: self.submit(*args, **kwargs))

    @overload
    async def asubmit_many(
        self: "Submitter[P, Coroutine[Any, Any, T]]", arguments: Rows
    ) -> Batch[T]: ...
    @overload
    async def asubmit_many(self, arguments: Rows) -> Batch[R]: ...
    async def asubmit_many(self, arguments: Rows) -> Batch[Any]:
        return await _off_loop(lambda: self.submit_many(arguments))

    def schedule(
        self,
        cron: str,
        *,
        zone: str = "",
        name: str | None = None,
        arguments: Mapping[str, object] | None = None,
    ) -> None:
        """Declare a recurring job, at module level. A worker that loads the module announces it."""
        from shunter.protocol.cron import check_cron, check_recurring, check_zone

        spec = self._type.spec
        check_recurring(self._options)
        cron, zone = check_cron(cron), check_zone(zone)
        data = self._type.signature.encode(dict(arguments or {}))
        if MARK in data:
            raise InvalidInput("A schedule cannot keep a File. Have the job read or fetch it.")
        schedule = ScheduleSpec(
            name=check_name(spec.name if name is None else name),
            cron=cron,
            zone=zone,
            arguments=json.decode(data),
            options=self._options,
        )
        schedules = (*spec.schedules, schedule)
        check_distinct(schedules)
        self._type.spec = structs.replace(spec, schedules=schedules)

    def _submission(self, arguments: list[Raw]) -> Submission:
        spec = self._type.spec
        return Submission(type=spec.name, arguments=arguments, options=self._options, spec=spec)


def submit(
    name: str, /, args: Arguments | None = None, **options: Unpack[JobOptions]
) -> Handle[Any]:
    """Submit a job without importing its code. The site checks the arguments."""
    parsed = _job_options(options)
    data = _encode_for(_type_name(name), _as_dict({} if args is None else args))
    return hand_in(Handle, Submission(type=name, arguments=_one(data), options=parsed))


def submit_many(name: str, /, args: Rows, **options: Unpack[JobOptions]) -> Batch[Any]:
    parsed = _job_options(options)
    rows = _many(args, partial(_encode_for, _type_name(name)))
    return hand_in(Batch, Submission(type=name, arguments=rows, options=parsed))


async def asubmit(
    name: str, /, args: Arguments | None = None, **options: Unpack[JobOptions]
) -> Handle[Any]:
    return await _off_loop(lambda: submit(name, args, **options))


async def asubmit_many(name: str, /, args: Rows, **options: Unpack[JobOptions]) -> Batch[Any]:
    return await _off_loop(lambda: submit_many(name, args, **options))


def hand_in(kind: type[H], submission: Submission, job_type: Typed | None = None) -> H:
    """To the backend, or to the running job as its child."""
    child = Child(submission, kind is Batch)
    if (running := context.running()) and (modes := running.durable):
        from shunter.sdk.durable import children

        return cast(H, children.submit(modes, child, job_type))
    return kind(*tracing.send(child, _place), job_type)


def check_distinct(schedules: Iterable[ScheduleSpec]) -> None:
    for name, count in Counter(each.name for each in schedules).items():
        if count > 1:
            raise InvalidInput(f"Two schedules are named {name!r}. Give one another name=.")


def _place(child: Child) -> tuple[int, backend.Backend | list[Child]]:
    if running := context.running():
        with _adopting:
            running.children.append(child)
            return len(running.children) - 1, running.children
    home = backend.for_submitting()
    return (home.submit_batch if child.batch else home.submit)(child.submission), home


async def _off_loop(submitting: Callable[[], T]) -> T:
    if (running := context.running()) and running.durable:
        from shunter.sdk.durable.children import submit_on_loop

        return await submit_on_loop(submitting)
    if running:  # A job only notes its children, unless there are files to send.
        import asyncio

        return await asyncio.to_thread(submitting) if by_token else submitting()
    return await backend.for_submitting().off_loop(submitting)


def _job_options(options: Mapping[str, object]) -> Options:
    for name in _OF_THE_TYPE:
        if name in options:
            raise InvalidInput(f"Option {name!r} belongs to the type. Give it to @job(...).")
    return parse_options(options)


def _type_name(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidInput(f"{quote(name)} is not a name. For a function, use its own .submit().")
    return check_name(name)


def _encode_for(name: str, given: Arguments) -> bytes:
    try:
        check_size(data := encode(given), limits.ARGUMENTS_BYTES)
    except InvalidInput as error:
        raise InvalidArguments(name, {"": str(error)}) from None
    return data


def _one(data: bytes) -> list[Raw]:
    return [Raw(Sender().send(data) if MARK in data else data)]


def _many(rows: Rows, encode_row: Callable[[Arguments], bytes]) -> list[Raw]:
    sender, encoded = Sender(), []
    for index, given in enumerate(rows):
        if index == limits.BATCH_JOBS:
            raise InvalidInput(f"A batch holds at most {index:,} jobs. Submit several.")
        try:
            data = encode_row(given if type(given) is dict else _as_dict(given))
            encoded.append(Raw(sender.send(data) if MARK in data else data))
        except InvalidInput as error:
            raise InvalidInput(f"Item {index} of the batch: {error}") from None
    return encoded


def _as_dict(given: object) -> dict[str, object]:
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{quote(given)} is not a dict of arguments.")
    return dict(given)
