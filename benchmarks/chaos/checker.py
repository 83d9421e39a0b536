"""Judges a fault run. Each check yields a sentence for every breach of its requirement."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from benchmarks.chaos import saving
from benchmarks.chaos.evidence import Attempt, Evidence, Job, Promise
from shunter.protocol.states import FINAL

# As the manual states them.
MOST_INTERRUPTIONS = {"crashed": 3, "lost": 5}
# The outcomes that a job brings on itself, by its act.
OWN_DOING = {
    "raise": "failed",
    "retry": "retry",
    "crash": "crashed",
    "fail": "aborted",
    "fail once": "aborted",
    "overrun": "timed_out",
}

Breaches = Iterator[str]


def check(evidence: Evidence) -> dict[str, list[str]]:
    """Each requirement, with its breaches."""
    case = _Case(evidence)
    checks = {
        "No accepted job is lost or doubled": case.lost,
        "No job is stuck": case.stuck,
        "Each job has one outcome, and it is true": case.outcomes,
        "Each job ends as it should": case.fates,
        "Every start has its own recorded attempt": case.starts,
        "Only a fault on its worker interrupts a job": case.interruptions,
        "No job with rerun_if_lost=False starts twice": case.once,
        "No job starts again after its cancel": case.cancels,
        "No job starts before its time or its parents' end": case.order,
        "No step runs again once it has returned": lambda: saving.repeated_steps(evidence),
        "Each event is delivered once, in order": lambda: saving.misdelivered_events(evidence),
        "A job goes on from its checkpoint": lambda: saving.lost_checkpoints(evidence),
        "Limits hold across workers": case.limits,
        "The schedule runs once for each due time": case.schedule,
        "No process, slot or reservation is left over": lambda: evidence.leftovers,
        "No part breaks down or logs a traceback": lambda: evidence.breakdowns,
    }
    return {requirement: list(find()) for requirement, find in checks.items()}


class _Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.everything = [*evidence.jobs, *evidence.ticks]
        self.named = {job.name: job for job in evidence.jobs}
        self.kept = [(p, self.named[p.name]) for p in evidence.promises if p.name in self.named]
        self.started = defaultdict(list)
        self.ended = {}
        for mark in evidence.marks:
            if mark.word == "start":
                self.started[mark.job].append(mark)
            elif mark.word == "end":
                self.ended[mark.job, mark.attempt] = mark

    def lost(self) -> Breaches:
        stored = Counter(job.name for job in self.evidence.jobs)
        for promise in self.evidence.promises:
            parent = self.named.get(promise.child_of)
            due = not promise.child_of or bool(parent and parent.state == "succeeded")
            count = stored.pop(promise.name, 0)
            if count != due and not (promise.of_durable and count == 1):
                yield f"{promise.name} is stored {count} times, not {due:d}"
            elif promise.id and promise.id != self.named[promise.name].id:
                yield f"{promise.name} was accepted as job {promise.id}, which is gone"
        yield from (f"{name} is stored, but nobody submitted it" for name in stored)

    def stuck(self) -> Breaches:
        return (_tell(job, "never ended") for job in self.everything if job.state not in FINAL)

    def outcomes(self) -> Breaches:
        for job in self.everything:
            successes = [each for each in job.attempts if each.outcome == "succeeded"]
            if [each.number for each in job.attempts] != [*range(1, len(job.attempts) + 1)]:
                yield _tell(job, "has a gap in its attempts")
            elif successes != (job.attempts[-1:] if job.state == "succeeded" else []):
                yield _tell(job, "has attempts that do not lead to its state")
            elif job.state == "succeeded":
                end = self.ended.get((job.id, len(job.attempts)))
                if not end or end.note != job.result:
                    yield _tell(job, "has a result that its last attempt did not return")
        by_hand = {job.id for promise, job in self.kept if promise.retried_by_hand}
        for job in self.everything:
            if job.rewrites > (job.id in by_hand):
                yield _tell(job, "had its outcome changed")

    def fates(self) -> Breaches:
        for promise, job in self.kept:
            if job.state in FINAL and job.state not in (allowed := self._fates(promise, job)):
                yield _tell(job, f"should be {' or '.join(sorted(allowed))}")

    def _fates(self, promise: Promise, job: Job) -> set[str]:
        if any(parent.state != "succeeded" for parent in self._parents(promise.after)):
            return {"cancelled"}
        allowed = {promise.fate, "cancelled"} if promise.cancelled_at else {promise.fate}
        counts = Counter(each.outcome for each in job.attempts)
        for outcome, most in MOST_INTERRUPTIONS.items():
            if counts[outcome] >= (1 if promise.once else most):
                allowed.add("failed")
        return allowed

    def starts(self) -> Breaches:
        by_id = {job.id: job for job in self.everything}
        for id, marks in self.started.items():
            if not (job := by_id.get(id)):
                yield f"job {id} ({marks[0].name}) started, but is not stored"
                continue
            unused = {(each.number, each.worker) for each in job.attempts}
            for mark in marks:
                if (mark.attempt, mark.worker) not in unused:
                    start = f"attempt {mark.attempt} on {mark.worker}"
                    yield _tell(job, f"has no record of a start of {start}")
                unused.discard((mark.attempt, mark.worker))

    def interruptions(self) -> Breaches:
        """So a fault of the site, a dispatcher, Postgres or RabbitMQ stops and repeats nothing."""
        ticks = [(Promise("tick"), job) for job in self.evidence.ticks]
        for promise, job in [*self.kept, *ticks]:
            asked_for = {"succeeded", OWN_DOING.get(promise.act)}
            if promise.events:
                asked_for.add("waiting")
            if promise.cancelled_at:
                asked_for.add("cancelled")
            for attempt in job.attempts:
                if attempt.outcome not in asked_for and not self._was_harmed(job, attempt):
                    at = time.strftime("%H:%M:%S", time.localtime(attempt.finished_at))
                    yield _tell(job, f"had attempt {attempt.number} end at {at} without a cause")

    def _was_harmed(self, job: Job, attempt: Attempt) -> bool:
        # Times of record count from the grant, which a stalled line may have held up.
        starts = [mark.at for mark in self.started[job.id] if mark.attempt == attempt.number]
        delay = min(starts, default=attempt.started_at) - attempt.started_at
        # A lost attempt's recorded end is its worker's last word, which came before the fault.
        margin = self.evidence.lost_after
        # The jobs of a shared process or a chunk go back when their process is killed.
        outcome = "crashed" if attempt.outcome == "handed_back" else attempt.outcome
        return any(
            (harm.excuses, harm.worker) == (outcome, attempt.worker)
            and harm.began_at - margin <= attempt.finished_at + delay
            and attempt.started_at + delay <= harm.ended_at + margin
            for harm in self.evidence.harms
        )

    def once(self) -> Breaches:
        for promise, job in self.kept:
            if promise.once and len(self.started[job.id]) > 1:
                yield _tell(job, f"started {len(self.started[job.id])} times")

    def cancels(self) -> Breaches:
        for promise, job in self.kept:
            if promise.cancelled_at:
                # One attempt may have been granted already. A lost one may start at any time.
                late = [m for m in self._living_starts(job) if m.at > promise.cancelled_at]
                if len(late) > (promise.not_before < promise.cancelled_at):
                    yield _tell(job, "started after its cancel")

    def order(self) -> Breaches:
        for promise, job in self.kept:
            if not (marks := self.started[job.id]):
                continue
            first = min(mark.at for mark in marks)
            if first < promise.not_before:
                yield _tell(job, "started before its time")
            for parent in self._parents(promise.after):
                end = self.ended.get((parent.id, len(parent.attempts)))
                if parent.state != "succeeded" or not end or first < end.at:
                    yield _tell(job, f"started before {parent.name} had succeeded")
            for parent in self._parents(promise.after_finished):
                if any(first < end for _, end in self._spans(parent)):
                    yield _tell(job, f"started before {parent.name} had ended")

    def limits(self) -> Breaches:
        concurrency, rate = self.evidence.concurrency, self.evidence.rate
        spans = sorted(span for p, job in self.kept if p.limited for span in self._spans(job))
        running = 0
        edges = [(start, 1) for start, end in spans if end > start]
        for at, step in sorted(edges + [(end, -1) for start, end in spans if end > start]):
            if (running := running + step) > concurrency:
                yield f"{running} limited jobs ran together at {at:.3f}"
        # A fault can hold up the starts that are already granted, and so crowd them into a window.
        most = rate.starts + concurrency
        for (first, _), (last, _) in zip(spans, spans[most:], strict=False):
            if last - first < rate.seconds:
                yield f"{most + 1} limited jobs started within {last - first:.2f} s at {first:.3f}"

    def schedule(self) -> Breaches:
        ticks, period = self.evidence.ticks, self.evidence.tick_seconds
        for earlier, later in pairwise(ticks):
            if any(later.created_at < end for _, end in self._spans(earlier)):
                yield _tell(later, "was submitted while the run before it went on")
        # A run may be stored in the period after the one it was due in, but never two of them.
        for first, third in zip(ticks, ticks[2:], strict=False):
            if first.created_at // period == third.created_at // period:
                yield _tell(third, "is the third run within one period")
        if not any(job.created_at > self.evidence.calm_since for job in ticks):
            yield "the schedule has not run since the last fault"

    def _parents(self, names: tuple[str, ...]) -> list[Job]:
        return [self.named[name] for name in names if name in self.named]

    def _living_starts(self, job: Job) -> list:
        """Without those of lost attempts, which may run on until their worker is back in touch."""
        lost = {each.number for each in job.attempts if each.outcome == "lost"}
        return [mark for mark in self.started[job.id] if mark.attempt not in lost]

    def _spans(self, job: Job) -> list[tuple[float, float]]:
        """From each start to the last moment at which that attempt is known to have run."""
        starts = self._living_starts(job)
        return [(mark.at, self.ended.get((job.id, mark.attempt), mark).at) for mark in starts]


def _tell(job: Job, what: str) -> str:
    attempts = ", ".join(f"{each.outcome} on {each.worker}" for each in job.attempts)
    return f"job {job.id} ({job.name}, {job.state}; {attempts or 'no attempts'}) {what}"
