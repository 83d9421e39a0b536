"""Jobs that look at their database connection. A worker loads them by name."""

import multiprocessing
import time
from pathlib import Path

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from shop.models import Event

from shunter import job


def session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


SESSION_AT_IMPORT = session()


@job
def count_events():
    return Event.objects.count()


@job
async def count_events_async():
    return await Event.objects.acount()


@job(per_process=5)
async def wait_for_lock(lock: int | None):
    def take():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [lock])

    if lock:
        await sync_to_async(take)()


@job
def finish_when_told(folder: str):
    Event.objects.create(topic="finishing")
    Path(folder, "started").touch()
    while not Path(folder, "finish").exists():
        time.sleep(0.02)
    return "finished"


@job
def sessions():
    before = session()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.apply(session)
    return {"import": SESSION_AT_IMPORT, "job": before, "fork": forked, "after": session()}


@job
def leave_a_transaction_open():
    transaction.atomic().__enter__()
    Event.objects.create(topic="never committed")


@job
def write(topic: str):
    Event.objects.create(topic=topic)
