"""Recording what workers report."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import msgspec
from django.db import transaction
from msgspec.structs import replace

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.wording import storable
from shunter.protocol import retry_policy
from shunter.protocol.references import MARK
from shunter.protocol.spec import Child
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Report
from shunter_jobs.dispatcher.grants import ActiveGrant
from shunter_jobs.dispatcher.progress import SavedProgress
from shunter_jobs.models import Change, ChildSlice, FileUse
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission import children
from shunter_jobs.store import changes, job_rows, sql, transitions
from shunter_jobs.store.job_rows import JobRow
from shunter_jobs.store.transitions import Ending, Moves

log = logging.getLogger(__name__)

_SUCCEEDED = Outcome.SUCCEEDED  # An enum is slow to read, and this is read for each job.
_decode_child = msgspec.json.Decoder(Child).decode


@dataclass
class Completion:
    """A report, cut down to the jobs that its grant still holds."""

    grant: ActiveGrant
    report: Report
    ends: list[End]
    running: int | None = None  # the member of a pack that keeps the grant
    remaining: set[int] = field(default_factory=set)  # the jobs that go on in a shared process
    result_bytes: int = 0
    has_attachments: bool = False  # children or files, which take an unbounded time to store
    outgrew: int | None = None  # see `retry_policy.Placement`

    @classmethod
    def of(cls, grant: ActiveGrant, report: Report) -> Self:
        ends = {end.job: end for end in report.ends if end.job in grant.attempts}
        still_running = report.running in grant.attempts and report.running not in ends
        results = b"".join([end.result for end in ends.values()])
        has_children = bool(report.sliced) or any(end.children for end in ends.values())
        return cls(
            grant,
            report,
            list(ends.values()),
            report.running if still_running else None,
            grant.attempts.keys() - ends.keys() - set(report.schema_mismatch)
            if report.partial
            else set(),
            len(results),
            has_children or MARK in results,
        )

    @property
    def is_whole(self) -> bool:
        """Whether every job has either ended or goes on in its shared process."""
        return len(self.ends) + len(self.remaining) == len(self.grant.attempts)

    @property
    def unusual(self) -> list[End]:
        """All but the successes of jobs that saved nothing."""
        return [end for end in self.ends if end.saved or end.outcome is not _SUCCEEDED]

    @property
    def has_checkpoints(self) -> bool:
        return any(end.saved.checkpoint for end in self.unusual if end.saved)

    @property
    def is_last(self) -> bool:
        return self.running is None and not self.remaining


@dataclass
class Decided:
    """What follows from some ends, ready to be stored."""

    completions: list[Completion]
    endings: list[Ending]
    progress: SavedProgress


@dataclass
class Recorded:
    moves: Moves
    completions: list[Completion]  # all but those with a job that is locked
    unrun: list[int] = field(default_factory=list)


def record(completions: list[Completion]) -> Recorded:
    """Their attachments must have been stored."""
    return _settle_grants(record_ends(decide(completions)))


def decide(completions: list[Completion]) -> Decided:
    # More is written for these than `transitions.end` does, and all of it or none.
    if wider := [each for each in completions if each.has_checkpoints or not each.is_whole]:
        held = {each.grant.run.id for each in wider} - {each.grant.run.id for each in _lock(wider)}
        completions = [each for each in completions if each.grant.run.id not in held]
    unusual = [(end, each.grant.attempts[end.job]) for each in completions for end in each.unusual]
    failed = [end.job for end, _ in unusual if end.outcome is not _SUCCEEDED]
    rows = {row.id: row for row in job_rows.read(failed)} if failed else {}
    progress = SavedProgress(unusual)
    endings = [_ending(end, each, rows, progress.jobs) for each in completions for end in each.ends]
    return Decided(completions, endings, progress)


def record_ends(decided: Decided) -> Recorded:
    """The costly part of `record`. It locks nothing that the loop would wait for."""
    completions, endings = decided.completions, decided.endings
    moves = transitions.end(endings, [c.grant.run.id for c in completions if c.is_last])
    decided.progress.follow(moves.jobs)
    if locked := set(moves.locked):
        completions = [each for each in completions if locked.isdisjoint(each.grant.attempts)]
    grants = {each.grant.run.id for each in completions}
    for ending in endings:
        if ending.outcome and ending.outcome is not Outcome.WAITING and ending.grant_id in grants:
            facts = ending.number, ending.outcome, ending.state
            log.info("Attempt %d ended as %s, so the job is %s.", *facts, extra={"job": ending.job})
    return Recorded(moves, completions)


def finish_recording(recorded: Recorded) -> Recorded:
    """The rest, for ends that were recorded while the loop went on."""
    moves = recorded.moves
    # Meanwhile the loop may have let a dependant wait for them, or ended the rest of their batch.
    moves.parents, moves.batches = transitions.with_dependants(moves.jobs), moves.in_batches
    return _leave_notes(_settle_grants(recorded))


def _settle_grants(recorded: Recorded) -> Recorded:
    completions = recorded.completions
    for each in completions:
        if each.running is not None:
            transitions.narrow(each.grant.run.id, each.running)
        if not each.is_whole:
            recorded.unrun += _give_back(each)
    if remaining := {each.grant.run.id: each.remaining for each in completions if each.remaining}:
        transitions.shrink(remaining)
    return recorded


def store_attachments(completions: list[Completion], *, patient: bool) -> list[Completion]:
    """Store children and files. Returns the completions that met no lock.

    An attempt whose children or files are refused fails instead.
    """
    # Or the checks would all come at the commit, for which the loop waits.
    sql.command(f"SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL lock_timeout = {500 if patient else 20}")
    stored = []
    for completion in _lock(completions):
        with sql.unless_locked():
            completion.ends = [_attach(end, completion) for end in completion.ends]
            stored.append(completion)
    return stored


def record_attached(completions: list[Completion]) -> Recorded:
    if sliced := [end.job for c in completions for end in c.ends if end.job in c.report.sliced]:
        ChildSlice.objects.filter(job__in=sliced).delete()
    return _leave_notes(record(completions))


def _leave_notes(recorded: Recorded) -> Recorded:
    """The loop follows these up in its next step, but another dispatcher may lead by then."""
    changes.defer(Change.Kind.JOBS, recorded.moves.parents + recorded.moves.waiting)
    changes.defer(Change.Kind.BATCHES, recorded.moves.batches)
    return recorded


def _lock(completions: list[Completion]) -> list[Completion]:
    free = job_rows.lock(job for each in completions for job in each.grant.attempts).keys()
    return [each for each in completions if each.grant.attempts.keys() <= free]


def _attach(end: End, completion: Completion) -> End:
    slices = completion.report.sliced.get(end.job)
    has_children, has_files = bool(slices or end.children), MARK in bytes(end.result)
    if end.outcome is not Outcome.SUCCEEDED or not (has_children or has_files):
        return end
    try:
        with transaction.atomic():
            result = str(end.result, "utf-8")
            if has_files:
                uses.keep(FileUse.Role.RESULT, end.job, result)
            if has_children:
                submitted = _from_slices(end.job, completion, slices) if slices else end.children
                children.submit(end.job, submitted)
    except Exception as error:
        if sql.is_outage(error) or sql.is_lock_conflict(error):
            raise
        return _refused(end, "the jobs that it submitted" if has_children else "its outcome", error)
    return end


def _from_slices(job: int, completion: Completion, count: int) -> Iterator[Child]:
    stored = ChildSlice.objects.filter(job=job, grant_id=completion.grant.run.id)
    data = bytearray()
    for position in range(count):
        data += stored.get(position=position).data
        if len(data) > limits.CHILDREN_BYTES:
            raise InvalidInput("They are over the limit on size.")
    return map(_decode_child, msgspec.json.decode(data, type=list[msgspec.Raw]))


def _refused(end: End, what: str, error: Exception) -> End:
    message = f"Could not store {what}: {sql.first_line(error)[:500]}"
    return End(
        end.job, Outcome.ABORTED, end.offset, end.seconds, error=message, yielded=end.yielded
    )


def _ending(end: End, completion: Completion, rows: dict[int, JobRow], saved: set[int]) -> Ending:
    grant = completion.grant
    ending = Ending(
        end.job,
        grant.attempts[end.job],
        grant.run.id,
        end.offset,
        end.seconds,
        end.cpu_seconds,
        end.peak_memory,
        end.yielded or None,
    )
    if end.outcome is _SUCCEEDED:
        try:
            ending.result = str(end.result, "utf-8")
        except UnicodeDecodeError as error:
            end, rows = _refused(end, "its outcome", error), {end.job: job_rows.read([end.job])[0]}
        else:
            return ending
    end = replace(end, error=storable(end.error, limits.ERROR_LENGTH))
    ending.outcome, ending.error = end.outcome, end.error
    ending.traceback = storable(end.traceback, limits.TRACEBACK_LENGTH)
    if row := rows.get(end.job):
        run = grant.run
        shared = bool(run.process) or (run.together and len(run.jobs) > 1)
        packed, memory = shared or len(run.jobs) > 1, run.booked.memory
        whole = run.worker.capacity.memory
        placement = retry_policy.Placement(
            packed, memory, completion.outgrew, shared, whole, end.job in saved
        )
        decision = retry_policy.decide(end, row.options, row.counters, placement)
        ending.state, ending.reason = decision.state, decision.reason
        ending.job_error, ending.retry_in = decision.error, decision.retry_in
        ending.counters = sql.as_json(decision.counters)
    return ending


def _give_back(completion: Completion) -> set[int]:
    """Returns the jobs that never started."""
    run, mismatched = completion.grant.run, set(completion.report.schema_mismatch)
    unrun = completion.grant.attempts.keys() - {end.job for end in completion.ends}
    unrun -= completion.remaining
    unrun.discard(completion.running or 0)
    version = (run.worker.types or {}).get(run.jobs[0].profile.type, "")
    # The rows of a pack's members still say `queued`, so only some need a write.
    if to_write := unrun if len(run.jobs) == 1 or run.together else unrun & mismatched:
        counters = {row.id: row.counters for row in job_rows.read(to_write)}
        for job in counters.keys() & mismatched:
            counters[job] = replace(
                counters[job], mismatched_versions=counters[job].mismatched_versions | {version}
            )
        transitions.give_back({job: sql.as_json(each) for job, each in counters.items()})
    return unrun
