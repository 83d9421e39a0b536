"""While old and new code run side by side, the newest describes a type and its schedules."""

import hashlib
from collections.abc import Iterable

import msgspec

from shunter.spec import TypeSpec
from shunter_jobs import catalogue, schedules
from shunter_jobs.models import JobType, TypeVersion


def _digest(spec: TypeSpec) -> str:
    return hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()[:16]


def of(specs: list[TypeSpec]) -> dict[str, str]:
    """The version that a worker with these types runs under each name."""
    return {name: _digest(spec) for spec in specs for name in (spec.name, *spec.aliases)}


def keep(specs: list[TypeSpec]) -> None:
    rows = [TypeVersion(digest=_digest(spec), description=spec) for spec in specs]
    TypeVersion.objects.bulk_create(rows, ignore_conflicts=True)


def describe_by_newest(names: Iterable[str], live: list[dict[str, str]]) -> None:
    """`live` has the versions of each live worker. A type that none has stays as it is."""
    digests = {types[name] for name in names for types in live if name in types}
    newest: dict[str, TypeSpec] = {}
    for version in TypeVersion.objects.filter(digest__in=digests).order_by("first_seen_at"):
        spec = msgspec.convert(version.description, TypeSpec)
        newest.update(dict.fromkeys((spec.name, *spec.aliases), spec))
    stored = JobType.objects.defer("learned").in_bulk(list(newest))
    changed = [
        spec
        for name, spec in newest.items()
        if name == spec.name and (name not in stored or stored[name].spec != spec)
    ]
    if changed:
        catalogue.announce(changed)
        schedules.declare(changed)
