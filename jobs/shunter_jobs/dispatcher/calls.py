"""Answers what running jobs ask: to store their steps and checkpoints, or to read them.

The plain requests of a step of the loop share one statement of each kind, however many jobs they
come from. Those with children or files are carried out beside the loop.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec import Raw

from shunter import limits
from shunter.protocol.references import MARK
from shunter.protocol.saving import (
    WAITS,
    Act,
    Kind,
    ReadCheckpoint,
    ReadResults,
    Request,
    Response,
    SaveCheckpoint,
    Sync,
)
from shunter.protocol.wire import Answer, Call, Update
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.dispatcher.change_feed import ChangeFeed
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.dispatcher.outbox import Outbox
from shunter_jobs.services import saving
from shunter_jobs.store import checkpoints, job_rows, steps, waits
from shunter_jobs.store.lease import Lease

# A step of the loop takes no further call after this much. Reading counts as a flat amount.
_STEP_BYTES = 2 * limits.MIB
_ENTRY_BYTES = 2 * limits.KIB
_READING_BYTES = {Sync: 32 * limits.KIB, ReadCheckpoint: 64 * limits.KIB, ReadResults: limits.MIB}
_SLOW_BYTES = 64 * limits.KIB  # of a submission, from which it must not hold up small ones

_DONE = Raw(msgspec.json.encode(Response()))
_decode = msgspec.json.Decoder(Request).decode

_Key = tuple[str, int, int, int]


@dataclass(slots=True)
class _Asked:
    update: Update
    call: Call
    request: Request

    @property
    def key(self) -> _Key:
        return _key(self.update, self.call)


class Calls:
    def __init__(
        self, lease: Lease, grants: Grants, feed: ChangeFeed, outbox: Outbox, background: Background
    ) -> None:
        self._lease = lease
        self._grants = grants
        self._feed = feed
        self._outbox = outbox
        self._background = background
        self._due: dict[_Key, tuple[Update, Call]] = {}
        self._deferred: dict[_Key, tuple[Update, Call]] = {}  # whose jobs were locked
        self._under_way: set[_Key] = set()

    @property
    def behind(self) -> bool:
        return bool(self._due)

    def try_deferred(self) -> None:
        self._due, self._deferred = self._due | self._deferred, {}

    def answer(self, updates: list[Update], now: float) -> None:
        for update in updates:
            for call in update.calls:
                if (key := _key(update, call)) not in self._under_way:
                    self._deferred.pop(key, None)
                    self._due[key] = update, call
        if not self._due:
            return
        plain: list[_Asked] = []
        beside: list[_Asked] = []
        for asked in self._next():
            if not _has_attachments(asked):
                plain.append(asked)
            elif len(asked.call.body) > _SLOW_BYTES:
                self._in_background(Thread.SLOW_OUTCOMES, [asked])
            else:
                beside.append(asked)
        if beside:
            self._in_background(Thread.STEPS, beside)
        # Steps alone take one statement. A transaction would triple their trips to Postgres.
        only_steps = all(_are_steps(asked.request) for asked in plain)
        with nullcontext() if only_steps else self._lease.fenced():
            plain = self._unlocked(plain)
            self._write(plain, now)
            self._read(plain)

    def _next(self) -> Iterator[_Asked]:
        size = 0
        for key in list(self._due):
            if size >= _STEP_BYTES:
                return
            update, call = self._due.pop(key)
            grant = self._grants.of_job.get(call.job)
            running = grant and (grant.run.worker.id, grant.attempts[call.job])
            try:
                if running != (update.worker, call.attempt):
                    raise ValueError(saving.STALE)
                request = _decode(call.body)
                saving.check(request)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                self._reply(update, call, Response(refusal=str(error)))
                continue
            entries = len(request.entries) if isinstance(request, Sync) else 0
            size += len(call.body) + _ENTRY_BYTES * max(entries, 1)
            if not isinstance(request, Sync) or request.after is not None:
                size += _READING_BYTES.get(type(request), 0)
            yield _Asked(update, call, request)

    def _unlocked(self, plain: list[_Asked]) -> list[_Asked]:
        """Whoever changes a job's checkpoint or waits holds its row, so the loop waits for none."""
        if not (wanted := {asked.call.job for asked in plain if not _are_steps(asked.request)}):
            return plain
        held = wanted - job_rows.lock(wanted).keys()
        self._deferred |= {
            asked.key: (asked.update, asked.call) for asked in plain if asked.call.job in held
        }
        return [asked for asked in plain if asked.call.job not in held]

    def _write(self, plain: list[_Asked], now: float) -> None:
        new: list[steps.NewStep] = []
        latest: dict[int, checkpoints.NewCheckpoint] = {}
        for asked in plain:
            call, request = asked.call, asked.request
            if isinstance(request, Sync):
                new += [saving.row_of(call, entry) for entry in request.entries]
            elif isinstance(request, SaveCheckpoint):
                latest[call.job] = saving.checkpoint_of(call, request)
        if latest:
            self._grants.note_saved(checkpoints.save(list(latest.values())), now)
        if new:
            steps.insert(new, self._lease.epoch)
            self._grants.note_saved({each.job for each in new}, now)
        begun = [each for each in new if each.open]
        if listening := {each.job for each in begun if each.kind is Kind.EVENT}:
            waits.end_for_events(listening)
        if on_children := [each for each in begun if each.child or each.batch]:
            waits.end_circular(links := waits.link(on_children))
            self._feed.begin_waits(links, now)

    def _read(self, plain: list[_Asked]) -> None:
        cursors: dict[int, int] = {}
        for asked in plain:
            if isinstance(asked.request, Sync) and (after := asked.request.after) is not None:
                cursors[asked.call.job] = min(after, cursors.get(asked.call.job, after))
        pages = {}
        if cursors:
            waits.end_for_events(cursors)  # first, as one that came in time may be unread yet
            if timed_out := waits.end_in_time(cursors):
                waits.end_for_events(timed_out)  # A later wait may take what came too late.
            pages = steps.read(cursors)
        for asked in plain:
            job, request, response = asked.call.job, asked.request, None
            if isinstance(request, Sync) and request.after is not None:
                response = pages[job]
            elif isinstance(request, ReadCheckpoint):
                response = Response(checkpoint=Raw(checkpoints.read(job)))
            elif isinstance(request, ReadResults):
                response = steps.read_results(job, request.of, request.after)
            self._reply(asked.update, asked.call, response)

    def _in_background(self, thread: Thread, tasks: list[_Asked]) -> None:
        def then(responses: list[Response | None] | None, now: float) -> None:
            self._under_way.difference_update(asked.key for asked in tasks)
            self.try_deferred()
            for asked, response in zip(tasks, responses or (), strict=False):
                if response:  # or else it met a lock, and its worker will ask again
                    self._reply(asked.update, asked.call, response)
                    self._grants.note_saved([asked.call.job], now)

        self._under_way.update(asked.key for asked in tasks)
        work = partial(saving.carry_out, [(asked.call, asked.request) for asked in tasks])
        self._background.run(thread, work, then=then)

    def _reply(self, update: Update, call: Call, response: Response | None) -> None:
        body = Raw(msgspec.json.encode(response)) if response else _DONE
        self._outbox.answer_call(update, Answer(call.job, call.attempt, call.number, body))


def _key(update: Update, call: Call) -> _Key:
    return update.worker, call.job, call.attempt, call.number


def _are_steps(request: Request) -> bool:
    if not isinstance(request, Sync) or request.after is not None:
        return False
    return not any(each.kind in WAITS for each in request.entries)


def _has_attachments(asked: _Asked) -> bool:
    request = asked.request
    if isinstance(request, Sync):
        return any(MARK in bytes(entry.value) for entry in request.entries)
    return isinstance(request, Act) or (isinstance(request, SaveCheckpoint) and request.new_files)
