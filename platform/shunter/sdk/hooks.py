"""`@shunter.around`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar, cast

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote

Hook = TypeVar("Hook", bound=Callable[[], Iterator[object]])

registered: list[Callable[[], AbstractContextManager[object]]] = []


def around(hook: Hook) -> Hook:
    """Wrap every attempt in this process in a generator that yields once, as `contextmanager` does.

    The job's exception is raised at the `yield`. The first to be declared is the outermost.
    """
    if not inspect.isgeneratorfunction(cast(object, hook)):
        raise InvalidInput(
            f"@shunter.around takes a plain `def` that yields once, also for async jobs. "
            f"{quote(getattr(hook, '__name__', hook))} is not one."
        )
    try:
        inspect.signature(hook).bind()
    except TypeError:
        raise InvalidInput(
            "A function under @shunter.around gets no arguments. Read shunter.current instead."
        ) from None
    registered.append(contextmanager(hook))
    return hook


@contextmanager
def entered() -> Iterator[None]:
    """A hook can catch an error, but not a stop, nor the wait that suspends a durable job."""
    ending = None
    with ExitStack() as stack:
        for hook in registered:
            stack.enter_context(hook())
        try:
            yield
        except BaseException as raised:
            ending = None if isinstance(raised, Exception) else raised
            raise
    if ending:
        raise ending
