"""Recording what workers report."""

import logging
from dataclasses import dataclass, field

import msgspec
from django.db import DataError, OperationalError, transaction
from msgspec.structs import replace

from shunter.errors import ShunterError
from shunter.protocol.references import TEXT_MARK
from shunter.protocol.spec import Options
from shunter.protocol.states import FINAL, Outcome
from shunter.protocol.wire import End, Report
from shunter_jobs.dispatcher import retry_policy
from shunter_jobs.dispatcher.grants import Held
from shunter_jobs.models import RetryCounters
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission import children
from shunter_jobs.store import sql, transitions

log = logging.getLogger(__name__)

_BAD_DATA = (DataError, RecursionError, ValueError, ShunterError)


@dataclass
class Completion:
    """A report, cut down to the jobs that its grant still holds."""

    held: Held
    ends: list[End]
    running: int | None = None
    unfit: list[int] = field(default_factory=list)
    outgrew: int | None = None  # see `retry_policy.Circumstances`

    @classmethod
    def of(cls, report: Report, held: Held) -> "Completion":
        ends = {end.job: end for end in report.ends if end.job in held.attempts}
        unfit = [job for job in report.unfit if job in held.attempts and job not in ends]
        still_running = report.running in held.attempts and report.running not in ends
        return cls(held, list(ends.values()), report.running if still_running else None, unfit)

    def unrun(self) -> set[int]:
        return self.held.attempts.keys() - {end.job for end in self.ends} - {self.running or 0}


@dataclass
class Recorded:
    closings: list[Completion]
    finished: list[int] = field(default_factory=list)
    batches: set[int] = field(default_factory=set)
    waiting_again: list[int] = field(default_factory=list)


def record(closings: list[Completion]) -> list[Recorded]:
    """Leaves out a closing that waits for a lock in a user's open transaction."""
    try:
        with sql.undone_on_error():
            return [_record(closings, careful=False)]
    except (OperationalError, *_BAD_DATA) as error:
        if isinstance(error, OperationalError) and not sql.is_lock_timeout(error):
            raise
    recorded = []
    for closing in closings:
        with sql.unless_locked():
            recorded.append(_record([closing], careful=True))
    return recorded


def _record(closings: list[Completion], *, careful: bool) -> Recorded:
    recorded = Recorded(closings)
    ends = [(closing, end) for closing in closings for end in closing.ends]
    closed = [closing.held.run.id for closing in closings if closing.running is None]
    (_store_or_split if careful else _store)(ends, closed, recorded)
    for closing in closings:
        if closing.running is not None:
            transitions.narrow(closing.held.run.id, closing.running)
        if len(closing.ends) < len(closing.held.attempts):
            _give_back(closing, recorded)
    return recorded


def _store(ends: list[tuple[Completion, End]], closed: list[int], recorded: Recorded) -> None:
    endings = _endings(ends)
    recorded.batches.update(transitions.end(endings, closed))
    for ending in endings:
        is_final = ending.state is None or ending.state in FINAL
        (recorded.finished if is_final else recorded.waiting_again).append(ending.job)


def _store_or_split(
    ends: list[tuple[Completion, End]], closed: list[int], recorded: Recorded
) -> None:
    """Store the ends. If their data is refused, find the one at fault and fail only that job."""
    try:
        with transaction.atomic():
            _store(ends, closed, recorded)
    except _BAD_DATA as error:
        if len(ends) > 1:
            half = len(ends) // 2
            _store_or_split(ends[:half], [], recorded)
            _store_or_split(ends[half:], closed, recorded)
            return
        [(closing, end)] = ends
        cause = str(error).partition("\n")[0][:500].replace("\0", "")
        what = "the jobs that it submitted" if end.children else "its outcome"
        failure = End(end.job, Outcome.ABORTED, 0, 0, error=f"Could not store {what}: {cause}")
        _store([(closing, failure)], closed, recorded)


def _endings(ends: list[tuple[Completion, End]]) -> list[transitions.Ending]:
    pasts = _pasts([end.job for _, end in ends if end.outcome is not Outcome.SUCCEEDED])
    endings = []
    for closing, end in ends:
        held = closing.held
        ending = transitions.Ending(
            end.job,
            held.attempts[end.job],
            held.run.id,
            end.offset,
            end.seconds,
            end.cpu_seconds,
            end.peak_memory,
        )
        if end.outcome is Outcome.SUCCEEDED:
            ending.result = str(end.result, "utf-8")
            if TEXT_MARK in ending.result:
                uses.add_result(end.job, ending.result)
            if end.children:
                children.submit(end.job, end.children)
        else:
            _add_verdict(ending, end, closing, *pasts[end.job])
        endings.append(ending)
    return endings


def _add_verdict(
    ending: transitions.Ending, end: End, closing: Completion, options: Options, past: RetryCounters
) -> None:
    run = closing.held.run
    facts = retry_policy.Circumstances(len(run.jobs) > 1, run.needs.memory, closing.outgrew)
    verdict = retry_policy.judge(end, options, past, facts)
    ending.outcome, ending.error, ending.traceback = end.outcome, end.error, end.traceback
    ending.state, ending.reason, ending.job_error = verdict.state, verdict.reason, verdict.error
    ending.setbacks, ending.retry_in = sql.as_json(verdict.setbacks), verdict.retry_in
    log.info(
        "Attempt %d ended as %s, so the job is %s.",
        ending.number,
        end.outcome,
        verdict.state,
        extra={"job": end.job},
    )


def _give_back(closing: Completion, recorded: Recorded) -> None:
    run = closing.held.run
    unrun = closing.unrun()
    recorded.waiting_again += unrun
    # The rows of a pack's members still say `queued`, so only these need a write.
    to_write = list(unrun) if len(run.jobs) == 1 else closing.unfit
    if not to_write:
        return
    version = (run.worker.types or {}).get(run.jobs[0].profile.type, "")
    setbacks = {}
    for job, (_, past) in _pasts(to_write).items():
        unfit_for = past.unfit_for | {version} if job in closing.unfit else past.unfit_for
        setbacks[job] = sql.as_json(replace(past, unfit_for=unfit_for))
    transitions.give_back(setbacks)


def _pasts(ids: list[int]) -> dict[int, tuple[Options, RetryCounters]]:
    query = "SELECT id, other_options, setbacks FROM shunter_job WHERE id = ANY(%(ids)s)"
    decode = msgspec.json.decode
    return {
        id: (decode(options, type=Options), decode(setbacks, type=RetryCounters))
        for id, options, setbacks in (sql.run(query, ids=sql.as_array(ids)) if ids else ())
    }
