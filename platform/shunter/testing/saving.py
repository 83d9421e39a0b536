"""A sandbox's checkpoints, steps, waits and events. Its clock jumps to the end of each wait."""

import heapq
import itertools
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Raw, json
from msgspec.structs import replace

from shunter.client.records import Record
from shunter.errors import ShunterError
from shunter.protocol.saving import (
    CIRCULAR,
    Act,
    BatchEnd,
    Entry,
    Kind,
    ReadCheckpoint,
    ReadResults,
    Request,
    Response,
    Result,
    Sync,
    describe_waits,
)
from shunter.protocol.spec import Child, Ref
from shunter.protocol.states import FINAL, State
from shunter.protocol.wire import Work
from shunter.sdk import context, runner

MOST_WAKES = 1_500  # of one job. Each is a replay, so one that waits for ever must not go on.


class Jobs(Protocol):
    def adopt(self, parent: int, child: Child) -> int: ...
    def records_of(self, ref: Ref) -> list[Record]: ...
    def states_of(self, ref: Ref) -> dict[int, State]: ...
    def children(self, job_id: int) -> list[int]: ...
    def parents_awaited(self, job_id: int) -> set[int]: ...
    def cancel(self, job_id: int) -> bool: ...
    def send_event(self, job_id: int, name: str, value: object) -> None: ...
    def wake(self, job_id: int) -> None: ...


@dataclass
class _Event:
    name: str
    value: bytes
    taker: Entry | None = None  # It is free again if that wait is abandoned.


@dataclass
class _Saved:
    checkpoint: bytes = b"null"
    entries: dict[str, Entry] = field(default_factory=dict)
    waits: dict[str, Entry] = field(default_factory=dict)  # those that are open
    events: list[_Event] = field(default_factory=list)
    seen: set[bytes] = field(default_factory=set)  # checkpoints, if it is to be interrupted
    count: int = 0  # of its steps and checkpoints
    wakes: int = 0


class SavedProgress:
    def __init__(self, jobs: Jobs) -> None:
        self.host = context.Host(self._call, self._note_checkpoint, lambda *_: None)
        self.interrupts: list[int | str | None] = []  # see `Sandbox.interrupt`
        self.interrupted = False  # the attempt under way
        self._jobs = jobs
        self._saved: defaultdict[int, _Saved] = defaultdict(_Saved)
        self._serials = itertools.count(1)
        self._now = 0.0
        self._timers: list[tuple[float, int, str]] = []  # a heap, with each job and key
        self._awaited: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)  # by child

    def send(self, job: int, name: str, value: object) -> None:
        self._saved[job].events.append(_Event(name, json.encode(value)))
        self._deliver(job)

    def suspend(self, job: int, cursor: int) -> None:
        saved = self._saved[job]
        if (wakes := saved.wakes + 1) > MOST_WAKES:
            raise AssertionError(f"Job {job} is still waiting after {MOST_WAKES:,} waits.")
        saved.wakes = wakes
        if any(entry.serial > cursor for entry in saved.entries.values()):
            self._jobs.wake(job)

    def note_end(self, job: int, state: State) -> None:
        for parent, key in self._awaited.pop(job, ()):
            if wait := self._saved[parent].waits.get(key):
                self._settle(parent, wait)
        if state is State.CANCELLED and job in self._saved:
            own = {None, *self._jobs.children(job)}  # One that `unique` gave it goes on.
            for wait in list(self._saved[job].waits.values()):
                for child in self._unfinished(wait) if wait.job in own else ():
                    self._jobs.cancel(child)

    def retry(self, job: int) -> None:
        """A wait that failed it is made again."""
        entries = self._saved[job].entries
        last = max(entries.values(), key=lambda entry: entry.serial, default=None)
        if last and last.error and last.kind is not Kind.STEP:
            del entries[last.key]

    def pass_time(self, *, timeouts: bool) -> bool:
        """End the next sleep, or with `timeouts` any wait. False if there is none."""
        self._timers = [each for each in self._timers if each[2] in self._saved[each[1]].waits]
        heapq.heapify(self._timers)
        kinds = (self._saved[job].waits[key].kind for _, job, key in self._timers)
        if not (self._timers and (timeouts or Kind.SLEEP in kinds)):
            return False
        self._now = self._timers[0][0]
        while self._timers and self._timers[0][0] <= self._now:
            _, job, key = heapq.heappop(self._timers)
            wait = self._saved[job].waits[key]
            self._end(job, wait, error="" if wait.kind is Kind.SLEEP else "It timed out.")
        return True

    def reason(self, job: int) -> str:
        waits = self._saved[job].waits.values() if job in self._saved else ()
        return describe_waits([(wait.kind, wait.name) for wait in waits]) if waits else ""

    def _call(self, work: Work, request: Request) -> Future[Response]:
        """Through JSON, so that the job shares no object with the store."""
        answer: Future[Response] = Future()
        answer.set_result(json.decode(json.encode(self._answer(work.job, request)), type=Response))
        return answer

    def _answer(self, job: int, request: Request) -> Response:
        saved = self._saved[job]
        if isinstance(request, ReadCheckpoint):
            return Response(checkpoint=Raw(saved.checkpoint))
        if isinstance(request, ReadResults):
            return Response(results=list(map(_result, self._jobs.records_of(request.of))))
        if isinstance(request, Act):
            return Response(entries=[self._act(job, request)])
        if not isinstance(request, Sync):
            return Response()
        for entry in request.entries:
            self._store(job, entry)
        if request.after is None:
            return Response()
        self._deliver(job)
        news = [entry for entry in saved.entries.values() if entry.serial > request.after]
        return Response(entries=news, cursor=max([request.after, *(each.serial for each in news)]))

    def _act(self, job: int, act: Act) -> Entry:
        entry = act.entry
        try:
            if act.child:
                number = self._jobs.adopt(job, act.child)
                entry.job, entry.batch = (None, number) if act.child.batch else (number, None)
            elif entry.kind is Kind.SEND:
                self._jobs.send_event(entry.job or 0, entry.name, json.decode(entry.value))
            elif entry.ref:
                count = sum(map(self._jobs.cancel, self._jobs.states_of(entry.ref)))
                entry.value = Raw(json.encode(count))
        except ShunterError as error:
            return replace(entry, error=str(error))
        self._store(job, entry)
        return entry

    def _store(self, job: int, entry: Entry) -> None:
        saved = self._saved[job]
        if stored := saved.entries.get(entry.key):
            if entry.error not in ("", stored.error):
                self._end(job, stored, error=entry.error)
            return
        saved.entries[entry.key] = entry = replace(entry, serial=next(self._serials))
        if entry.open:
            saved.waits[entry.key] = entry
            if entry.seconds is not None:
                heapq.heappush(self._timers, (self._now + entry.seconds, job, entry.key))
            if entry.seconds is None and self._is_circular(job, entry):
                self._end(job, entry, error=CIRCULAR)
            else:
                self._settle(job, entry)
        elif not entry.error:
            self._consider_interrupting(saved, entry.name)

    def _unfinished(self, wait: Entry) -> list[int]:
        states = self._jobs.states_of(wait.ref) if wait.ref else {}
        return [id for id, state in states.items() if state not in FINAL]

    def _is_circular(self, job: int, wait: Entry) -> bool:
        reached = set(unread := self._unfinished(wait))
        for other in unread:
            endless = (each for each in self._saved[other].waits.values() if each.seconds is None)
            awaited = self._jobs.parents_awaited(other).union(*map(self._unfinished, endless))
            unread += awaited - reached
            reached |= awaited
        return job in reached

    def _deliver(self, job: int) -> None:
        waits = self._saved[job].waits.values()
        for event in self._saved[job].events if waits else ():
            if not event.taker or event.taker.error:
                named = (w for w in waits if (w.kind, w.name) == (Kind.EVENT, event.name))
                event.taker = next(named, None)
                if event.taker:
                    self._end(job, event.taker, event.value)

    def _settle(self, job: int, wait: Entry) -> None:
        """End a wait for children, if they have ended."""
        if not wait.ref:
            return
        if unfinished := self._unfinished(wait):
            self._awaited[unfinished[-1]].append((job, wait.key))
            return
        states = self._jobs.states_of(wait.ref)
        bad: dict[int, State] = {
            id: state for id, state in states.items() if state is not State.SUCCEEDED
        }
        value: object = BatchEnd(len(states), bad)
        if wait.kind is Kind.JOB:
            [value] = map(_result, self._jobs.records_of(wait.ref))
        self._end(job, wait, json.encode(value), "It did not succeed." if bad else "")

    def _end(self, job: int, wait: Entry, value: bytes = b"null", error: str = "") -> None:
        wait.open, wait.value, wait.error = False, Raw(value), error
        wait.serial = next(self._serials)
        self._saved[job].waits.pop(wait.key, None)
        self._jobs.wake(job)

    def _note_checkpoint(self, work: Work, serial: int, data: bytes) -> None:
        saved = self._saved[work.job]
        saved.checkpoint = data
        if self.interrupts and data not in saved.seen:
            saved.seen.add(data)
            self._consider_interrupting(saved, "")

    def _consider_interrupting(self, saved: _Saved, name: str) -> None:
        saved.count += 1
        if {None, saved.count, name}.intersection(self.interrupts):
            self.interrupted = True
            if (attempt := context.running()) and attempt.durable:
                attempt.durable.journal.replay()
            raise runner.Stopped


def _result(record: Record) -> Result:
    result, error = Raw(json.encode(record["result"])), record["error"] or ""
    return Result(record["id"], record["state"], result, error, record["traceback"] or "")
