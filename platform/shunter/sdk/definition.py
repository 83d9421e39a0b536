"""`@job`, and finding the job types in a user's modules."""

import importlib
import inspect
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, cast, overload
from weakref import WeakValueDictionary

from msgspec import Raw, json, structs

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import (
    OF_ONE_JOB,
    OF_SHARING,
    check_name,
    parse_options,
    parse_sharing,
)
from shunter.protocol.references import MARK
from shunter.protocol.spec import Options, ScheduleSpec, Submission, TypeSpec
from shunter.sdk import handles
from shunter.sdk.handles import Batch, Handle
from shunter.sdk.sending import Sender

if TYPE_CHECKING:
    from shunter.sdk.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")

_OF_THE_TYPE = ("name", "public", "aliases", *OF_SHARING)
_SUBMITTING = ("options", "submit", "submit_many", "schedule")

# Every job type in this process.
defined: "WeakValueDictionary[int, JobType[..., Any]]" = WeakValueDictionary()

# A module's global that lists the types made while it was imported, wherever it keeps them.
_MADE_ON_IMPORT = "__shunter_jobs__"


class Submitter(Generic[P]):
    """A job type with options for the jobs that are submitted through it."""

    def __init__(self, job_type: "JobType[P, Any]", options: Options) -> None:
        self._type = job_type
        self._options = options

    def options(self, **options: object) -> "Submitter[P]":
        for name in _OF_THE_TYPE:
            if name in options:
                raise InvalidInput(f"Option {name!r} belongs to the type. Give it to @job(...).")
        return Submitter(self._type, parse_options(options).over(self._options))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        signature = self._type.signature
        data = signature.encode(signature.bind(args, kwargs) if args else kwargs)
        if MARK in data:
            data = Sender().send(data)
        return handles.submit(self._submission([Raw(data)]))

    def submit_many(self, arguments: Iterable[Mapping[str, object]]) -> Batch:
        """One job for each dict of arguments. All are accepted, or none."""
        encode, sender = self._type.signature.encode, Sender()
        encoded: list[Raw] = []
        for index, given in enumerate(arguments):
            if index == limits.BATCH_JOBS:
                raise InvalidInput(f"A batch holds at most {index:,} jobs. Submit several.")
            try:
                if type(given) is not dict:
                    if not isinstance(given, Mapping):
                        raise InvalidInput(f"{quote(given)} is not a dict of arguments.")
                    given = dict(given)
                data = encode(given)
                encoded.append(Raw(sender.send(data) if MARK in data else data))
            except InvalidInput as error:
                raise InvalidInput(f"Item {index} of the batch: {error}") from None
        return handles.submit_batch(self._submission(encoded))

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
        _check_distinct(schedules)
        self._type.spec = structs.replace(spec, schedules=schedules)

    def _submission(self, arguments: list[Raw]) -> Submission:
        spec = self._type.spec
        return Submission(type=spec.name, arguments=arguments, options=self._options, spec=spec)


class JobType(Submitter[P], Generic[P, R]):
    """What `@job` makes of a function. Calling it still calls the function."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        public: bool = False,
        aliases: Iterable[str] = (),
        **options: object,
    ) -> None:
        if not callable(function):
            raise InvalidInput(f"@job takes options by name, as in @job(name={quote(function)}).")
        update_wrapper(self, function, updated=())
        if inspect.iscoroutinefunction(function) and sys.version_info >= (3, 12):
            inspect.markcoroutinefunction(self)
        super().__init__(self, Options())
        if name is None and not hasattr(function, "__name__"):
            raise InvalidInput(f"{quote(function)} has no name. Give it one: job(name=...)(...).")
        self.name = check_name(_default_name(function) if name is None else name)
        # As attributes, so that `functools.wraps` copies them to a decorator above `@job`.
        vars(self).update({each: getattr(self, each) for each in _SUBMITTING})
        self._public = public
        self._aliases = tuple(map(check_name, [aliases] if isinstance(aliases, str) else aliases))
        try:
            parameters = _parameters(function)
            self._size_argument = _take_size_argument(options, parameters)
            sharing = {name: options.pop(name, None) for name in OF_SHARING}
            self._defaults = _type_options(options)
            self.sharing = parse_sharing(sharing, self._defaults)
            if self.is_chunked and not parameters:
                raise InvalidInput("a chunked function takes a list. Give it an argument.")
        except InvalidInput as error:
            raise InvalidInput(f"Job type {self.name}: {error}") from None
        defined[id(self)] = self
        _importing_module().setdefault(_MADE_ON_IMPORT, []).append(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickled by name, like a function, so that process pools can take it."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<job type {self.name}>"

    @property
    def is_chunked(self) -> bool:
        return bool(self.sharing and self.sharing.chunk)

    @cached_property
    def function(self) -> Callable[P, R]:
        """What an attempt calls: the function, inside any decorators that stand above `@job`."""
        scope = getattr(sys.modules.get(self.__module__), "__dict__", {})
        outer: Any = scope.get(getattr(self, "__name__", None), self)
        return outer if outer is not self and _job_type_in(outer) is self else self.__wrapped__

    @cached_property
    def signature(self) -> "Signature":
        # Built on first use, when annotations can name classes from further down the module.
        from shunter.sdk.signature import Signature

        return Signature(self.name, self.__wrapped__, chunked=self.is_chunked)

    @cached_property
    def spec(self) -> TypeSpec:
        return TypeSpec(
            name=self.name,
            schema=self.signature.schema,
            doc=inspect.getdoc(self.__wrapped__) or "",
            defaults=self._defaults,
            size_argument=self._size_argument,
            public=self._public,
            aliases=self._aliases,
            sharing=self.sharing,
        )

    def decode(self, arguments: bytes | Raw) -> dict[str, Any]:
        """The keyword arguments for `function`, as their annotated types."""
        return self.signature.decode(arguments)


if TYPE_CHECKING:

    class _ChunkedType(JobType[..., Any], Generic[Item]):
        def submit(self, /, *args: Item, **kwargs: Item) -> Handle: ...

    class _ChunkDecorator(Protocol):
        """Types cannot say "an item of each list", so only one argument's item is checked."""

        @overload
        def __call__(self, function: Callable[[list[Item]], Any], /) -> _ChunkedType[Item]: ...
        @overload
        def __call__(self, function: Callable[..., Any], /) -> JobType[..., Any]: ...


@overload
def job(function: Callable[P, R], /) -> JobType[P, R]: ...
@overload
def job(*, chunk: int, **options: object) -> "_ChunkDecorator": ...  # type: ignore[overload-overlap]
@overload
def job(
    *,
    name: str | None = None,
    public: bool = False,
    aliases: Iterable[str] = (),
    **options: object,
) -> Callable[[Callable[P, R]], JobType[P, R]]: ...
def job(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Make a function a job type. Options given here are the defaults of its jobs."""
    if function is None:
        return lambda function: JobType(function, **settings)
    return JobType(function, **settings)


def _job_type_in(value: object) -> JobType[..., Any] | None:
    """The job type that this value is, or that it wraps by `functools.wraps`."""
    for _ in range(limits.NESTING_DEPTH):
        # Neither `isinstance` nor `getattr`, which would wake lazy objects.
        if issubclass(type(value), JobType):
            return cast(JobType[..., Any], value)
        if not callable(value):
            break
        value = inspect.getattr_static(value, "__wrapped__", None)
    return None


def _importing_module() -> dict[str, Any]:
    """The globals of the module whose import is under way, if any."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals:
            return {} if frame.f_globals["__name__"] == "__main__" else frame.f_globals
    return {}


def _check_distinct(schedules: Iterable[ScheduleSpec]) -> None:
    for name, count in Counter(each.name for each in schedules).items():
        if count > 1:
            raise InvalidInput(f"Two schedules are named {name!r}. Give one another name=.")


def _default_name(function: Callable[..., object]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        # A script's jobs get the names by which a worker that imports it knows them.
        script = sys.modules[module]
        file = getattr(script, "__file__", module)
        module = script.__spec__.name if script.__spec__ else Path(file).stem
    return f"{module}.{getattr(function, '__name__', type(function).__name__)}"


def _parameters(function: Callable[..., object]) -> list[str]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput("a generator cannot be a job. Return a list instead of yielding.")
    parameters = inspect.signature(function).parameters
    for each in parameters.values():
        if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
            raise InvalidInput(f"arguments are stored by name, so {each} must be passable by name.")
    return list(parameters)


def _take_size_argument(options: dict[str, object], parameters: list[str]) -> str | None:
    size = options.get("size")
    if not (isinstance(size, str) and size.isidentifier()):
        return None
    if size not in parameters:
        raise InvalidInput(f"size names no argument {size!r}.{nearest(size, parameters)}")
    del options["size"]
    return size


def _type_options(options: dict[str, object]) -> Options:
    for name in OF_ONE_JOB:
        if name in options:
            raise InvalidInput(f"option {name!r} belongs to one job. Give it to .options(...).")
    return parse_options(options)


def load_modules(names: Iterable[str]) -> dict[str, JobType[..., Any]]:
    """Import the modules, and return their job types by name and by alias."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    types: dict[str, JobType[..., Any]] = {}
    for name in names:
        for job_type in _load(_module_name(name)):
            for known_as in (job_type.name, *job_type.spec.aliases):
                other = types.setdefault(known_as, job_type)
                if other is not job_type:
                    raise InvalidInput(
                        f"Both {_default_name(other)} and "
                        f"{_default_name(job_type)} are named {known_as!r}. "
                        "Give one another, with @job(name=...)."
                    )
    _check_distinct(each for job_type in set(types.values()) for each in job_type.spec.schedules)
    return types


def _module_name(given: str) -> str:
    """People also give a path. One outside the working directory is imported from its folder."""
    if "/" in given:
        path = Path(os.path.abspath(given))  # noqa: PTH100 (a link keeps its own name)
        top = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        if str(top) not in sys.path:
            sys.path.insert(0, str(top))
        given = ".".join(path.relative_to(top).parts)
    return given.removesuffix(".py")


def _load(name: str) -> list[JobType[..., Any]]:
    missing = InvalidInput(f"There is no module {quote(name)} in {Path.cwd()} or on PYTHONPATH.")
    if not all(name.split(".")):
        raise missing
    try:
        importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        absent = isinstance(error, ModuleNotFoundError)
        fix = f". Install it for {sys.executable}." if absent else ""
        raise InvalidInput(f"Cannot import {name}: {_describe(error)}{fix}") from error
    found = [
        job_type
        for module_name, module in list(sys.modules.items())
        if f"{module_name}.".startswith(f"{name}.")
        for value in _held_by(getattr(module, "__dict__", {}))
        if (job_type := _job_type_in(value))
    ]
    if not found:
        place = getattr(sys.modules[name], "__file__", None) or "a folder"
        raise InvalidInput(f"Module {name} ({place}) defines no job. Mark a function with @job.")
    return found


def _held_by(scope: dict[str, Any]) -> Iterator[object]:
    """A module's globals, and the members of those that are collections."""
    for value in list(scope.values()):
        yield value
        if type(value) in (dict, list, tuple, set):
            yield from value.values() if type(value) is dict else value


def _describe(error: BaseException) -> str:
    """The error, and the last line of the user's code that led to it."""
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<")) and frame.filename != importlib.__file__
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"
