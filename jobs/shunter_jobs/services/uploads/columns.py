"""What each column of a file stands for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from shunter.errors import InvalidInput
from shunter.parsing.wording import nearest, quote, shorten
from shunter.protocol.options import OPTION_NAMES
from shunter.protocol.spec import TypeSpec
from shunter_jobs.services.uploads.table import Vocabulary, key
from shunter_jobs.services.uploads.writing import BLANKS, EXPORT_MARK

OUTCOMES = ("state", "result", "error")

_OPTIONS = {prefix + name: name for name in OPTION_NAMES for prefix in ("", "job.")}
# The other options are too like everyday words for a near miss to mean anything.
_OFTEN_TYPED = ("priority", "deadline", "urgent", "timeout")


@dataclass
class Roles:
    """The position of each argument and option, for one job type."""

    arguments: dict[str, int] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)


def argument_names(spec: TypeSpec) -> list[str]:
    return list(spec.schema.get("properties", ()))


def vocabulary(specs: Iterable[TypeSpec]) -> Vocabulary:
    arguments = {key(name): 2 for spec in specs for name in argument_names(spec)}
    return dict.fromkeys([*_OPTIONS, "type", "job.type"], 1) | arguments


def type_column(columns: list[str], chosen: TypeSpec | None) -> int | None:
    keys = [key(name) for name in columns]
    if "job.type" in keys:
        return keys.index("job.type")
    if "type" in keys and not (chosen and "type" in map(key, argument_names(chosen))):
        return keys.index("type")
    return None


def blanks_column(columns: list[str]) -> int | None:
    return next((at for at, name in enumerate(columns) if key(name) == BLANKS), None)


def outcome_columns(columns: list[str]) -> set[int]:
    """Those that an earlier export added."""
    keys = [key(name) for name in columns]
    if EXPORT_MARK not in keys:
        return set()
    prefix = "job." if "job.state" in keys else ""
    added = {EXPORT_MARK, BLANKS, *(prefix + name for name in OUTCOMES)}
    return {
        at for at, name in enumerate(keys) if name in added or name.startswith("job.result.")
    } | {at for at in range(keys.index(EXPORT_MARK), len(keys)) if keys[at].startswith("result.")}


def assign(columns: list[str], spec: TypeSpec, taken: set[int | None]) -> Roles:
    """Refuses a header that lacks an argument, gives one twice, or seems to misspell one."""
    names = argument_names(spec)
    by_key = {key(name): name for name in names}
    takes_any = spec.schema.get("additionalProperties") is not False
    roles = Roles()
    unknown = []
    for at, column in enumerate(columns):
        spelled = key(column)
        if at in taken or not spelled or spelled.startswith("#"):
            continue
        if column in names or spelled in by_key:
            places, name = roles.arguments, column if column in names else by_key[spelled]
        elif spelled in _OPTIONS:
            places, name = roles.options, _OPTIONS[spelled]
        elif spelled in ("type", "job.type"):
            raise _twice("the type", column)
        elif spelled.startswith("job."):
            hint = nearest(spelled.removeprefix("job."), OPTION_NAMES)
            raise InvalidInput(f"Column {quote(column)} names no option.{hint}")
        elif takes_any:
            places, name = roles.arguments, column
        else:
            unknown.append(column)
            continue
        if places.setdefault(name, at) != at:
            raise _twice(quote(name), column)
    _check_complete(columns, spec, roles, unknown)
    return roles


def _check_complete(columns: list[str], spec: TypeSpec, roles: Roles, unknown: list[str]) -> None:
    absent = [name for name in argument_names(spec) if name not in roles.arguments]
    likely = [*map(key, absent), *(name for name in _OFTEN_TYPED if name not in roles.options)]
    for column in unknown:
        if near := get_close_matches(key(column)[:200], likely, n=1, cutoff=0.8):
            raise InvalidInput(
                f"Column {quote(column)} is unknown. Did you mean {near[0]!r}? "
                "Rename it, or put # before its name to leave it out."
            )
    missing = [name for name in absent if name in spec.schema.get("required", ())]
    if missing or 0 < len(unknown) == len(columns):
        wanted = shorten(", ".join(map(quote, missing or absent or ["priority"])), 200)
        found = shorten(", ".join(quote(name) for name in columns if name), 200) or "no name"
        raise InvalidInput(
            f"{spec.name} needs a header row with a column for {wanted}. The file has {found}."
        )


def _twice(meaning: str, column: str) -> InvalidInput:
    return InvalidInput(f"Two columns give {meaning}. Remove or rename {quote(column)}.")
