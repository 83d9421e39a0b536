"""Storing a worker's arrival and departure, and what they mean for its job types."""

import logging
from collections.abc import Collection

import msgspec
from django.db import DataError
from django.db.models.functions import Now

from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.wire import PROTOCOL, Update
from shunter_jobs.dispatcher import versions
from shunter_jobs.models import Alert, Worker, WorkerGroup
from shunter_jobs.store import sql

log = logging.getLogger(__name__)


def register(update: Update) -> Worker | None:
    """Take in a new worker, or one that was given up for lost."""
    hello = update.hello
    assert hello
    try:
        row, created = Worker.objects.get_or_create(
            id=update.worker,
            defaults={
                "name": hello.name,
                "group": update.group,
                # A group's own login reaches no other group's jobs.
                "other_groups": [] if update.by_group_login else hello.other_groups,
                "trusted": update.group == DEFAULT_GROUP or not update.by_group_login,
                "host": hello.host,
                "release": hello.release,
                "slots": hello.slots,
                "resources": msgspec.to_builtins(hello.capacity),
                "types": versions.of(hello.types),
                "last_status": msgspec.to_builtins(update.status),
            },
        )
    except (DataError, ValueError) as error:
        log.error("Cannot take in worker %r: %s", hello.name, sql.first_line(error))
        return None
    if created:
        versions.keep(hello.types)
        for name in row.groups:
            WorkerGroup.objects.get_or_create(name=name)
    elif row.group == update.group and (row.lost or row.ended_at is None):
        Worker.objects.filter(id=row.id).update(ended_at=None, lost=False)
    else:
        return None  # a late word from a worker that has left
    _describe(row.types)
    return row


def deregister(id: str, *, lost: bool) -> bool:
    Worker.objects.filter(id=id).update(ended_at=Now(), lost=lost)
    row = Worker.objects.get(id=id)
    _describe(row.types)
    if lost:
        message = f"Worker {row.name} fell silent. Its jobs go to other workers."
        Alert.note(Alert.Kind.LOST_WORKER, row.group, message)
        log.warning("%s", message)
    return True


def note_mismatch(update: Update) -> None:
    older = update.protocol < PROTOCOL
    message = (
        f"A worker of group {update.group!r} has {'an older' if older else 'a newer'} Shunter than "
        f"the dispatcher, and gets no jobs. Upgrade {'the worker' if older else 'the dispatcher'}."
    )
    Alert.note(Alert.Kind.VERSION_MISMATCH, update.group, message)
    log.warning("%s", message)


def _describe(names: Collection[str]) -> None:
    live = Worker.objects.filter(ended_at=None).values("types", "trusted", "group").distinct()
    codes = [versions.Code(row["types"], None if row["trusted"] else row["group"]) for row in live]
    versions.describe_by_newest(names, codes)
