"""Finding the job types in a user's modules."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.sdk.definition import JobType, default_name, job_type_in
from shunter.sdk.submitting import check_distinct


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
                        f"Both {default_name(other)} and "
                        f"{default_name(job_type)} are named {known_as!r}. "
                        "Give one another, with @job(name=...)."
                    )
    check_distinct(each for job_type in set(types.values()) for each in job_type.spec.schedules)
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
        if (job_type := job_type_in(value))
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
