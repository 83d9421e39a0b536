"""The one parser of a job's options, whether from Python, a command line, a form or a file."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.values import (
    parse_bytes,
    parse_duration,
    parse_number,
    parse_switch,
    parse_when,
)
from shunter.parsing.wording import nearest, quote
from shunter.protocol.spec import Options, Rate, Ref, Sharing, class_name

OF_ONE_JOB = ("after", "after_finished", "idempotency_key")

MOST_PARENTS = 100_000
MOST_RESOURCES = 32
MOST_EXCEPTIONS = 100
MOST_PER_PROCESS = 100_000
LARGEST_CHUNK = 10_000

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]+")
_CLASS = re.compile(r"([\w-]+\.)*[^\W\d]\w*")
_REFERENCE = re.compile(r"(?:(job|batch|tree):)?#?([1-9]\d{0,17})", re.ASCII)


class InvalidOptions(InvalidInput):
    """`problems` has a message for each option at fault."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        shown = list(self.problems.items())[:5]
        return " ".join(f"Option {quote(name)}: {problem}" for name, problem in shown)


def parse_options(raw: Mapping[str, object]) -> Options:
    """`None` and blank text say nothing."""
    return Options(**_parse(raw, _PARSERS))


def parse_sharing(raw: Mapping[str, object], defaults: Options) -> Sharing | None:
    """The options in `OF_SHARING`, checked against the type's others."""
    if not (parsed := _parse(raw, _SHARING_PARSERS)):
        return None
    sharing = Sharing(**parsed)
    if sharing.chunk_wait and not sharing.chunk:
        raise InvalidInput("chunk_wait is how long a chunk may take to fill. Give chunk too.")
    if sharing.chunk and sharing.per_process > 1:
        raise InvalidInput("a process runs one chunk at a time. Give chunk or per_process.")
    if sharing.at_once > 1:
        name = "chunk" if sharing.chunk else "per_process"
        if defaults.rerun_if_lost is False:
            raise InvalidInput(
                f"with {name}, a job runs again if another takes their process down. "
                "Drop it, or rerun_if_lost=False."
            )
        if defaults.preemptible:
            raise InvalidInput(
                f"with {name}, stopping one job frees no room. Drop it, or preemptible=True."
            )
    return sharing


def _parse(
    raw: Mapping[str, object], parsers: Mapping[str, Callable[[object], object]]
) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    problems = {}
    for name, value in raw.items():
        if name not in parsers:
            problems[name] = f"there is no such option.{nearest(name, parsers)}"
            if len(problems) > len(parsers):
                break
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            try:
                parsed[name] = parsers[name](value)
            except InvalidInput as error:
                problems[name] = str(error)
    if problems:
        raise InvalidOptions(problems)
    return parsed


def check_group(value: object) -> str:
    """A group's name becomes part of a queue's."""
    name = check_name(value)
    if not _PLAIN_NAME.fullmatch(name):
        raise InvalidInput(f"{quote(value)} may have only letters, digits, - and _.")
    return name


def check_name(value: object) -> str:
    """The name of a type, a worker or a key."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = quote(value)
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise InvalidInput(f"{quote(value)} is not a line of printable text.")
    if len(value) > limits.NAME_LENGTH:
        raise InvalidInput(f"{quote(value)} is longer than {limits.NAME_LENGTH} characters.")
    return value.strip()


def parse_resources(value: object) -> dict[str, int]:
    """From {"gpu": 1}, "gpu=1, licence=2", or a list of such text."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [str(item).partition("=")[::2] for item in _items(value, r"[,;]")]
        if not all(count for _, count in pairs):
            raise InvalidInput(f"{quote(value)} does not name amounts. Write it like gpu=1.")
    if len(pairs) > MOST_RESOURCES:
        raise InvalidInput(f"at most {MOST_RESOURCES} resources can be named.")
    amounts = {check_group(name): _whole(0, 1_000_000)(count) for name, count in pairs}
    return {name: count for name, count in amounts.items() if count}


def _whole(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        try:
            number = parse_number(value)
            if number.is_integer() and least <= number <= most:
                return int(number)
        except InvalidInput:
            pass
        raise InvalidInput(f"{quote(value)} is not a whole number from {least} to {most:,}.")

    return parse


def _cpus(value: object) -> float:
    if not 0 < (cpus := parse_number(value)) <= 100_000:
        raise InvalidInput(f"{quote(value)} is not above 0 and at most 100,000.")
    return cpus


def _memory(value: object) -> int:
    count = parse_bytes(value)
    if 0 < count < 64 * limits.KIB:  # Nothing runs in so little: megabytes were meant.
        raise InvalidInput(f"{quote(value)} is only {count} bytes. Add a unit, as in 512MiB.")
    return count


def _size(value: object) -> float:
    if not 0 <= (size := parse_number(value)) <= 1e18:
        raise InvalidInput(f"{quote(value)} is not a number from 0 to 1e18.")
    return size


def _period(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise InvalidInput(f"{quote(value)} leaves no time. Give a duration above zero.")
    return seconds


def _unique(value: object) -> str:
    if isinstance(value, bool):
        raise InvalidInput(f'{value} is no key. Name the arguments that count, as in "{{url}}".')
    return check_name(value)


def _rate(value: object) -> Rate:
    starts: object
    period: object
    if isinstance(value, Rate):
        starts, period = value.starts, value.seconds
    elif isinstance(value, Mapping) and value.keys() == {"starts", "seconds"}:
        starts, period = value["starts"], value["seconds"]
    elif isinstance(value, str) and "/" in value:
        starts, _, unit = value.partition("/")
        period = f"1{unit}" if unit.strip().isalpha() else unit
    else:
        raise InvalidInput(f"{quote(value)} is not a rate. Write it like 30/min or 5/10s.")
    return Rate(_whole(1, 1_000_000)(starts), _period(period))


def _exceptions(value: object) -> tuple[str, ...]:
    names = tuple(map(_exception, _items(value, r"[,;\s]")))
    if len(names) > MOST_EXCEPTIONS:
        raise InvalidInput(f"it names more than {MOST_EXCEPTIONS} classes. Name their base.")
    return names


def _exception(value: object) -> str:
    if isinstance(value, type) and issubclass(value, BaseException):
        return class_name(value)
    if isinstance(value, str) and _CLASS.fullmatch(value):
        return check_name(value)
    raise InvalidInput(f"{quote(value)} is not an exception class, nor a name like OSError.")


def _references(value: object) -> tuple[Ref, ...]:
    references = tuple(dict.fromkeys(_reference(item) for item in _items(value, r"[,;\s]")))
    if len(references) > MOST_PARENTS:
        raise InvalidInput(f"it names more than {MOST_PARENTS:,} jobs. Wait for a batch instead.")
    return references


def _reference(value: object) -> Ref:
    if isinstance(reference := getattr(value, "ref", value), Ref):
        return reference
    text = value
    if isinstance(value, int | float) and 0 < value < 2**63 and value == int(value):
        text = f"{value:.0f}" if isinstance(value, float) else str(value)
    if isinstance(text, str) and (match := _REFERENCE.fullmatch(text.lower())):
        return Ref("batch" if match[1] == "batch" else "job", int(match[2]), match[1] == "tree")
    raise InvalidInput(
        f"{quote(value)} is not a job or a batch. Write it like 12, batch:3 or tree:12."
    )


def _items(value: object, separator: str) -> Iterable[object]:
    if isinstance(value, str):
        return [item.strip() for item in re.split(separator, value) if item.strip()]
    if isinstance(value, Iterable) and not isinstance(value, Mapping | bytes):
        return value
    return [value]


_PARSERS: dict[str, Callable[[object], object]] = {
    "priority": _whole(1, 10),
    "deadline": parse_when,
    "urgent": parse_switch,
    "group": check_group,
    "estimate": parse_duration,
    "memory": _memory,
    "cpus": _cpus,
    "resources": parse_resources,
    "size": _size,
    "retries": _whole(0, 1_000),
    "retry_on": _exceptions,
    "timeout": _period,
    "expires": parse_when,
    "rerun_if_lost": parse_switch,
    "preemptible": parse_switch,
    "start_at": parse_when,
    "after": _references,
    "after_finished": _references,
    "idempotency_key": check_name,
    "unique": _unique,
    "unique_for": _period,
    "limit_key": check_name,
    "concurrency": _whole(1, 1_000_000),
    "rate": _rate,
    "notify": parse_switch,
}
OPTION_NAMES = tuple(_PARSERS)

_SHARING_PARSERS: dict[str, Callable[[object], object]] = {
    "per_process": _whole(1, MOST_PER_PROCESS),
    "chunk": _whole(1, LARGEST_CHUNK),
    "chunk_wait": parse_duration,
    "pool": check_name,
}
OF_SHARING = tuple(_SHARING_PARSERS)
