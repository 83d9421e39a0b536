"""Options that are keys and may name a job's arguments, as `shop:{url.host}` does."""

import hashlib
import re
from typing import Any

import msgspec
from msgspec import structs

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.spec import Options, TypeSpec

_FIELD = re.compile(r"\{(\w+)(?:\.(\w+))?\}")


def check(options: Options) -> None:
    if options.unique_for and not options.unique:
        raise InvalidInput('unique_for is how long a key holds. Give the key too: unique="{name}".')


def name_arguments(options: Options) -> bool:
    return any(_FIELD.search(key or "") for key in (options.limit_key, options.unique))


def filled(options: Options, spec: TypeSpec, arguments: dict[str, Any]) -> Options:
    """The options of the job with these arguments."""

    def fill(option: str, key: str) -> str:
        def value_of(field: re.Match[str]) -> str:
            name, part = field.groups()
            if part not in (None, "host"):
                raise InvalidInput(f"{option} takes {{{name}}} or {{{name}.host}}, not {field[0]}.")
            value = _as_text(argument(spec, arguments, name))
            return _host_of(value) if part else value

        return _storable(_FIELD.sub(value_of, key))

    keys = {"limit_key": options.limit_key, "unique": options.unique}
    return structs.replace(options, **{name: fill(name, key) for name, key in keys.items() if key})


def argument(spec: TypeSpec, arguments: dict[str, Any], name: str) -> Any:
    if name in arguments:
        return arguments[name]
    if name not in spec.schema.get("properties", {}):
        raise InvalidInput(f"{spec.name} has no argument {name!r} to take a size or a key from.")
    return spec.schema["properties"][name].get("default")


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return msgspec.json.encode(value, order="sorted").decode()
    return str(value)


def _storable(key: str) -> str:
    """Keys that differ only in what is cut off still differ."""
    if len(key) <= limits.NAME_LENGTH and "\0" not in key:
        return key
    digest = hashlib.sha256(key.encode()).hexdigest()[:32]
    return key.replace("\0", "")[: limits.NAME_LENGTH - len(digest) - 1] + "…" + digest


def _host_of(url: str) -> str:
    """One spelling for each host. What is no URL has none, and is left for its job to refuse."""
    from pydantic import AnyUrl

    try:
        return (AnyUrl(url).host or "").rstrip(".")
    except ValueError:
        return ""
