"""`@job`, and the job types that it makes."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, cast, overload
from weakref import WeakValueDictionary

from msgspec import Raw

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.values import parse_switch
from shunter.parsing.wording import nearest, quote
from shunter.protocol.options import (
    OF_ONE_JOB,
    OF_SHARING,
    check_name,
    parse_options,
    parse_sharing,
)
from shunter.protocol.spec import Options, TypeSpec
from shunter.sdk.option_types import TypeOptions
from shunter.sdk.submitting import Submitter

if TYPE_CHECKING:
    from shunter.sdk.chunk_types import ChunkDecorator
    from shunter.sdk.results import ResultType
    from shunter.sdk.signature import Signature

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_SUBMITTING = ("options", "submit", "submit_many", "asubmit", "asubmit_many", "schedule")

# Every job type in this process.
defined: "WeakValueDictionary[int, JobType[..., Any]]" = WeakValueDictionary()

# A module's global that lists the types made while it was imported, wherever it keeps them.
_MADE_ON_IMPORT = "__shunter_jobs__"


class JobType(Submitter[P, R]):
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
        durable: bool = False,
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
        self.name = check_name(default_name(function) if name is None else name)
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
            self.durable = parse_switch(durable)
            if self.is_chunked and self.durable:
                raise InvalidInput(
                    "a chunk's jobs share one call, so none can wait. Give chunk or durable."
                )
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
        function = outer if outer is not self and job_type_in(outer) is self else self.__wrapped__
        if self.durable:
            from shunter.sdk.durable.running import durably

            return durably(function)
        return function

    @cached_property
    def signature(self) -> "Signature":
        # Built on first use, when annotations can name classes from further down the module.
        from shunter.sdk.signature import Signature

        return Signature(self.name, self.__wrapped__, chunked=self.is_chunked)

    @cached_property
    def result_type(self) -> "ResultType":
        from shunter.sdk.results import ResultType

        return ResultType(self.name, self.__wrapped__, chunked=self.is_chunked)

    @cached_property
    def spec(self) -> TypeSpec:
        return TypeSpec(
            name=self.name,
            schema=self.signature.schema,
            doc=inspect.getdoc(self.__wrapped__) or "",
            module=_module_of(self),
            defaults=self._defaults,
            size_argument=self._size_argument,
            public=self._public,
            aliases=self._aliases,
            sharing=self.sharing,
            durable=self.durable,
        )

    def decode(self, arguments: bytes | Raw) -> dict[str, Any]:
        """The keyword arguments for `function`, as their annotated types."""
        return self.signature.decode(arguments)


@overload
def job(function: Callable[P, R], /) -> JobType[P, R]: ...
@overload
def job(*, chunk: int, **options: Unpack[TypeOptions]) -> "ChunkDecorator": ...
@overload
def job(
    *, chunk: None = None, **options: Unpack[TypeOptions]
) -> Callable[[Callable[P, R]], JobType[P, R]]: ...
def job(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Make a function a job type. Options given here are the defaults of its jobs."""
    if function is None:
        return lambda function: JobType(function, **settings)
    return JobType(function, **settings)


def named(name: str) -> JobType[..., Any] | None:
    """The newest type in this process that has this name or alias."""
    newest_first = reversed(list(defined.values()))
    return next((each for each in newest_first if name in (each.name, *each._aliases)), None)


def job_type_in(value: object) -> JobType[..., Any] | None:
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


def default_name(function: Callable[..., object]) -> str:
    return f"{_module_of(function)}.{getattr(function, '__name__', type(function).__name__)}"


def _module_of(function: Callable[..., object]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        # A script's jobs get the names by which a worker that imports it knows them.
        script = sys.modules[module]
        file = getattr(script, "__file__", module)
        module = script.__spec__.name if script.__spec__ else Path(file).stem
    return module or ""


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
