"""A backend that keeps jobs in a list, and runs them when someone waits. No time passes in it."""

import heapq
import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from msgspec import Raw, json, structs

from shunter.client.records import Record
from shunter.errors import Conflict, InvalidInput, NotFound
from shunter.protocol import retry_policy
from shunter.protocol.references import Reference
from shunter.protocol.retry_policy import Placement, RetryCounters
from shunter.protocol.spec import (
    DEFAULT_PRIORITY,
    Options,
    Ref,
)
from shunter.protocol.states import FINAL, Outcome, State
from shunter.protocol.wire import End, Parent, Work
from shunter.sdk import chunks, failures, runner
from shunter.sdk.definition import JobType
from shunter.testing import surroundings
from shunter.testing.saving import SavedProgress
from shunter.testing.store import JobStore, Submitted

T = TypeVar("T")

_MOST_PASSED = 1_000  # other jobs, in the search for those that fill a chunk
MOST_ATTEMPTS = 100_000  # in one wait, which would never end if jobs kept submitting jobs

_NOT_IMPORTED = "its type is not imported, so this sandbox cannot run it"


class MemoryBackend(JobStore):
    def __init__(self, first_id: int = 1) -> None:
        super().__init__(first_id)
        self._files: dict[str, bytes] = {}
        self._endings = 0
        self.saved = SavedProgress(self)

    async def off_loop(self, function: Callable[[], T], *, ahead: bool = False) -> T:
        return function()

    def store_file(self, path: Path, name: str) -> Reference:
        content = path.read_bytes()
        file_id = secrets.token_hex(16)
        self._files[file_id] = content
        return {"$file": file_id, "name": name, "size": len(content)}

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        if reference["$file"] not in self._files:
            raise NotFound(f"There is no file {reference['name']!r} in this sandbox.")
        sink.write(self._files[reference["$file"]])

    def give(self, job_id: int, parents: list[Parent], owner: str | None = None) -> None:
        self._plans[job_id].given, self._plans[job_id].owner = parents, owner

    def note_error(self, end: End, error: BaseException) -> None:
        self._plans[end.job].raised = error

    def outcome(self, job_id: int) -> Record:
        is_failed = self._find(job_id).state is State.FAILED
        return {**self.job(job_id), "cause": self._plans[job_id].raised if is_failed else None}

    def job(self, job_id: int) -> Record:
        job, now = self._find(job_id), datetime.now(UTC).isoformat()
        reason = job.error or self.saved.reason(job_id)
        attempts = [
            {"number": number, "worker": "sandbox", "started_at": now, "outcome": end.outcome}
            | {"error": end.error or None, "traceback": end.traceback or None}
            for number, end in enumerate(job.attempts, 1)
        ]
        return {
            "id": job.id,
            "type": job.type,
            "state": job.state,
            "reason": reason if self._plans[job.id].job_type else _NOT_IMPORTED,
            "args": json.decode(self._plans[job.id].arguments),
            "priority": job.options.priority or DEFAULT_PRIORITY,
            "result": job.result,
            "error": job.error or None,
            "traceback": attempts[-1]["traceback"] if attempts else None,
            "started_at": now if attempts else None,
            "finished_at": now if job.state in FINAL else None,
            "expected_start": None,
            "running": None,
            "attempts": attempts,
        }

    def wait(self, job_id: int, timeout: float | None) -> Record:
        job = self._find(job_id)
        self.run_until(lambda: job.state in FINAL)
        if job.state not in FINAL and not timeout and not self._plans[job_id].job_type:
            raise InvalidInput(f"Job {job_id} would never end: {_NOT_IMPORTED}.")
        return self.outcome(job_id)

    def outcomes(self, job_ids: Sequence[int]) -> dict[int, Record | None]:
        known = [id for id in job_ids if id in self._plans]
        records = [self.wait(id, 0) for id in known]
        records.sort(key=lambda record: self._plans[record["id"]].ended)
        ended = {record["id"]: record for record in records if record["state"] in FINAL}
        return ended | dict.fromkeys(set(job_ids) - set(known))

    def log(self, job_id: int) -> Iterator[Record]:
        return iter(self._plans[self._find(job_id).id].log)

    def children(self, job_id: int) -> list[int]:
        return list(self._plans[self._find(job_id).id].children)

    def cancel(self, job_id: int) -> bool:
        if (job := self._find(job_id)).state in FINAL:
            return False
        self._finish(job, State.CANCELLED, "cancelled by code")
        return True

    def send_event(self, job_id: int, name: str, value: object) -> None:
        job = self._find(job_id)
        if job.state in FINAL:
            raise Conflict(f"Job {job.id} has ended as {job.state}, so it takes no event.")
        if (job_type := self._plans[job.id].job_type) and not job_type.durable:
            raise Conflict(f"Job {job.id} cannot wait for an event, as {job.type} is not durable.")
        self.saved.send(job.id, name, value)

    def records_of(self, ref: Ref) -> list[Record]:
        return [self.job(job.id) for job in self._jobs_of(ref)]

    def states_of(self, ref: Ref) -> dict[int, State]:
        return {job.id: job.state for job in self._jobs_of(ref)}

    def parents_awaited(self, job_id: int) -> set[int]:
        return self._plans[job_id].awaited

    def wake(self, job_id: int) -> None:
        if (job := self._find(job_id)).state is State.NEW and not self._plans[job_id].awaited:
            self._free(job)

    def batch(self, batch_id: int) -> Record:
        return _summary(batch_id, self._members(batch_id))

    def wait_batch(self, batch_id: int, timeout: float | None) -> Record:
        for job in self._members(batch_id):
            self.wait(job.id, timeout)
        return self.batch(batch_id)

    def results(self, batch_id: int) -> Iterator[Record]:
        return (self.outcome(job.id) for job in self._members(batch_id))

    def stand_ins(self, batch_id: int) -> dict[int, int]:
        return self._stand_ins[batch_id]

    def cancel_batch(self, batch_id: int) -> int:
        return sum(self.cancel(job.id) for job in self._members(batch_id))

    def retry_batch(self, batch_id: int) -> int:
        return self._retry(self._members(batch_id))

    def tree(self, job_id: int) -> Record:
        return _summary(job_id, self._tree(job_id))

    def wait_tree(self, job_id: int, timeout: float | None) -> Record:
        unseen = deque([self._find(job_id).id])

        def has_ended() -> bool:
            while unseen and self._find(unseen[0]).state in FINAL:
                unseen.extend(self._plans[unseen.popleft()].children)
            return not unseen

        self.run_until(has_ended)
        if unseen:
            self.wait(unseen[0], timeout)  # which says so if it would never end
        return self.tree(job_id)

    def tree_results(self, job_id: int) -> Iterator[Record]:
        return (self.outcome(job.id) for job in self._tree(job_id))

    def cancel_tree(self, job_id: int) -> int:
        return sum(self.cancel(job.id) for job in self._tree(job_id))

    def retry_tree(self, job_id: int) -> int:
        return self._retry(self._tree(job_id))

    def _retry(self, jobs: list[Submitted]) -> int:
        failed = [job for job in jobs if job.state is State.FAILED and self._takes_key_back(job)]
        revived = list(failed)
        for job in revived:
            plan = self._plans[job.id]
            job.state, job.error, plan.counters = State.NEW, "", RetryCounters()
            self.saved.retry(job.id)
            for dependant in self._dependants[job.id]:
                if self._plans[dependant.id].orphaned:
                    self._plans[dependant.id].orphaned = False
                    if self._takes_key_back(dependant):
                        revived.append(dependant)
                    else:
                        dependant.error = "it was not retried, as another job had its unique key"
        for job in revived:
            self._enter(job)
        return len(failed)

    def run_until(self, done: Callable[[], bool], *, timeouts: bool = True) -> None:
        """When nothing can run, sleeps end. With `timeouts`, so do the waits that have one."""
        for _ in range(MOST_ATTEMPTS):
            while not (done() or self._ready) and self.saved.pass_time(timeouts=timeouts):
                pass
            if done() or not self._ready:
                return
            job = self._find(heapq.heappop(self._ready)[1])
            if job.state is State.QUEUED:
                surroundings.without_a_loop(partial(copy_context().run, self._attempt, job))
        raise AssertionError(f"Jobs are still being submitted after {MOST_ATTEMPTS:,} attempts.")

    def _rest_of_chunk(self, first: Submitted, job_type: JobType[..., Any]) -> list[Submitted]:
        rest: dict[int, Submitted] = {}
        passed: list[tuple[int, int]] = []
        room = ((job_type.sharing and job_type.sharing.chunk) or 1) - 1
        while self._ready and len(rest) < room and len(passed) < _MOST_PASSED:
            job = self._find((entry := heapq.heappop(self._ready))[1])
            alike = self._plans[job.id].job_type is job_type and _alike(job.options, first.options)
            if alike and job.state is State.QUEUED and job is not first:
                rest[job.id] = job
            else:
                passed.append(entry)
        for entry in passed:
            heapq.heappush(self._ready, entry)
        return list(rest.values())

    def _attempt(self, first: Submitted) -> None:
        if not (job_type := self._plans[first.id].job_type):
            return
        jobs = [first, *self._rest_of_chunk(first, job_type)]
        if not (work := [each for job in jobs if (each := self._start(job))]):
            return
        failures.listener.set(self.note_error)
        with surroundings.copying_output() as output:
            if job_type.is_chunked:
                ends = [end for call in chunks.Chunk(job_type).run(work) for end in call if end]
            else:
                ends = [self._run(job_type, work[0])]
        for each in work:
            self._plans[each.job].log.append({"attempt": each.attempt, "text": output.getvalue()})
        for end in ends:
            self._record(self._find(end.job), end)

    def _run(self, job_type: JobType[..., Any], work: Work) -> End:
        self.saved.interrupted = False
        try:
            end = runner.run(job_type, work, host=self.saved.host)
        except runner.Stopped:
            if not self.saved.interrupted:
                raise
        if self.saved.interrupted:
            return End(work.job, Outcome.HANDED_BACK, 0.0, 0.0, error="The test interrupted it.")
        return end

    def _start(self, job: Submitted) -> Work | None:
        plan = self._plans[job.id]
        parents = [self._find(id) for id in plan.parents]
        for parent in parents:
            if plan.parents[parent.id] and parent.state is not State.SUCCEEDED:
                plan.orphaned = True
                reason = f"job {parent.id}, which it waited for, did not succeed"
                self._finish(job, State.CANCELLED, reason)
                return None
        seen = [Parent(each.id, each.state, each.result, each.error) for each in parents]
        job.state, plan.raised = State.RUNNING, None
        entries = Raw(json.encode(plan.given + seen))
        return Work(job.id, len(job.attempts) + 1, plan.arguments, entries, owner=plan.owner)

    def _record(self, job: Submitted, end: End) -> None:
        plan = self._plans[job.id]
        job.attempts.append(end)
        self._check_children(end)
        if end.outcome is Outcome.SUCCEEDED:
            job.result = json.decode(end.result)
            known = len(self.jobs)
            self._accept_children(end.children)
            plan.children += (child.id for child in self.jobs[known:])
            self._finish(job, State.SUCCEEDED)
            return
        decision = retry_policy.decide(end, job.options, plan.counters, Placement())
        plan.counters = decision.counters
        if decision.state in FINAL:
            self._finish(job, decision.state, decision.error)
        elif end.outcome is Outcome.WAITING:
            job.state = State.NEW
            self.saved.suspend(job.id, (end.saved and end.saved.cursor) or 0)
        else:
            self._free(job)

    def _finish(self, job: Submitted, state: State, error: str = "") -> None:
        job.state, job.error = state, error
        self._endings = self._plans[job.id].ended = self._endings + 1
        self.saved.note_end(job.id, state)
        for dependant in self._dependants[job.id]:
            awaited = self._plans[dependant.id].awaited
            awaited.discard(job.id)
            if not awaited and dependant.state is State.NEW:
                self._enter(dependant)


def _summary(id: int, jobs: list[Submitted]) -> Record:
    states = Counter(job.state for job in jobs)
    return {
        "id": id,
        "total": states.total(),
        "counts": {state.value: states[state] for state in State},
        "finished": states.keys() <= set(FINAL),
    }


def _alike(one: Options, other: Options) -> bool:
    return structs.replace(one, unique=other.unique) == other
