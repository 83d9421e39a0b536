"""While old and new code run side by side, the newest describes a type and its schedules.

A group that logs in to the broker by itself describes only the types that it brought.
"""

import hashlib
import logging
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from django.db import transaction

from shunter.parsing.wording import quote, storable
from shunter.protocol.spec import Sharing, TypeSpec
from shunter_jobs.models import Alert, JobType, TypeVersion
from shunter_jobs.services import job_types, schedules
from shunter_jobs.store import sql

log = logging.getLogger(__name__)


class Code(NamedTuple):
    """What a worker runs."""

    versions: dict[str, str]
    group: str | None = None  # none if it is trusted to describe any type


def _digest(spec: TypeSpec) -> str:
    return hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()[:16]


def of(specs: list[TypeSpec]) -> dict[str, str]:
    """The version that a worker with these types runs under each name."""
    return {name: _digest(spec) for spec in specs for name in _names(spec)}


def sharing(versions: dict[str, str]) -> dict[str, Sharing]:
    """Of the types that have any, in a worker that runs these versions."""
    rows = TypeVersion.objects.filter(digest__in=versions.values())
    specs = (msgspec.convert(row.description, TypeSpec) for row in rows)
    return {name: spec.sharing for spec in specs if spec.sharing for name in _names(spec)}


def keep(specs: list[TypeSpec]) -> None:
    rows = [TypeVersion(digest=_digest(spec), description=spec) for spec in specs]
    TypeVersion.objects.bulk_create(rows, ignore_conflicts=True)


def describe_by_newest(names: Collection[str], live: list[Code]) -> None:
    """A type that no live worker has stays as it is."""
    for group in dict.fromkeys([None, *(code.group for code in live)]):
        had = [code.versions for code in live if code.group == group]
        if digests := {versions[name] for name in names for versions in had if name in versions}:
            _describe_each(_newest(digests), group)


def _describe_each(specs: list[TypeSpec], group: str | None) -> None:
    """A type that cannot be stored is set aside, and the rest go on."""
    try:
        with transaction.atomic():
            _describe(specs, group)
    except Exception as error:
        if sql.is_outage(error) or sql.is_lock_conflict(error):
            raise
        if half := len(specs) // 2:
            _describe_each(specs[:half], group)
            _describe_each(specs[half:], group)
        else:
            name = quote(specs[0].name)
            message = f"The job type {name} could not be registered: {sql.first_line(error)}"
            Alert.note(Alert.Kind.FAILURE, f"type {name}", storable(message, 1_000))


def _newest(digests: set[str]) -> list[TypeSpec]:
    newest: dict[str, TypeSpec] = {}
    for version in TypeVersion.objects.filter(digest__in=digests).order_by("first_seen_at"):
        spec = msgspec.convert(version.description, TypeSpec)
        newest.update(dict.fromkeys(_names(spec), spec))
    return [spec for name, spec in newest.items() if name == spec.name]


def _describe(specs: list[TypeSpec], group: str | None) -> None:
    stored = JobType.objects.defer("learned").in_bulk(_names(*specs))
    of_others = {name for name, row in stored.items() if row.described_by_id != group}
    changed = [spec for spec in specs if spec.name not in stored or stored[spec.name].spec != spec]
    if group is not None:
        if refused := [spec.name for spec in changed if of_others.intersection(_names(spec))]:
            log.warning(
                "Ignoring how group %s describes %s. An operator can allow it in the admin.",
                group,
                ", ".join(refused),
            )
        changed = [spec for spec in changed if spec.name not in refused]
    elif of_others:
        JobType.objects.filter(name__in=of_others).update(described_by=None)
    if changed:
        job_types.register(changed)
        JobType.objects.filter(name__in=_names(*changed)).update(described_by=group)
        schedules.declare(changed, group)


def _names(*specs: TypeSpec) -> list[str]:
    return [name for spec in specs for name in (spec.name, *spec.aliases)]
