"""The fault run's checker must object to each kind of breach, and to nothing else."""

import pytest
from msgspec.structs import replace

from benchmarks.chaos import faults, marks
from benchmarks.chaos.checker import check
from benchmarks.chaos.evidence import Attempt, Evidence, Harm, Job, Promise
from benchmarks.chaos.marks import Mark
from shunter.protocol.spec import Rate


class Story:
    """A run in which all went as it should, for a test to spoil."""

    def __init__(self):
        self.evidence = Evidence(
            promises=[],
            jobs=[],
            marks=[],
            harms=[Harm("lost", "w1", 10.5, 12)],
            leftovers=[],
            breakdowns=[],
            lost_after=2,
            concurrency=1,
            rate=Rate(2, 1),
            ticks=[],
            tick_seconds=2,
            calm_since=50,
        )
        self.jobs, self.promises = {}, {}
        self.add("plain", 1, id=1)
        self.add("interrupted", 10, "lost", "succeeded")
        self.add("once", 10, "lost", once=True, state="failed")
        self.add("child", 3, child_of="plain", after=("plain",))
        self.add("doomed", 3, "aborted", act="fail", fate="failed", state="failed")
        self.add("orphan", None, after=("doomed",), state="cancelled")
        self.add("tidy", 5, after_finished=("doomed",), not_before=4)
        self.add("cancelled", None, cancelled_at=5, state="cancelled")
        self.add("limited", 20, limited=True)
        self.evidence.promises.append(Promise("unborn", child_of="doomed"))
        self.tick(51)
        self.add("durable", 40, "waiting", "succeeded", events=("yes",))
        self.mark("durable", "made", 1, "step0 a")
        for attempt in (1, 2):
            self.mark("durable", "got", attempt, "step0 a")
        self.mark("durable", "got", 2, "event0 yes")
        self.add("resumable", 40, "crashed", "succeeded", act="crash")
        for turn in range(1, 4):
            self.mark("resumable", "saving", 1, str(turn), at=turn * 0.8)
        self.mark("resumable", "resumed", 2, "1")

    def mark(self, name, word, attempt, note, at=0):
        self.evidence.marks.append(Mark(word, name, self.jobs[name].id, attempt, "w1", 1, at, note))

    def add(self, name, at, *outcomes, state="succeeded", seconds=0.5, **promised):
        job = self.jobs[name] = Job(len(self.jobs) + 1, name, state, created_at=at)
        self.promises[name] = Promise(name, **promised)
        self.evidence.jobs.append(job)
        self.evidence.promises.append(self.promises[name])
        for number, outcome in enumerate((outcomes or ["succeeded"]) if at else []):
            self.run(name, at + number, outcome, seconds)

    def run(self, name, at, outcome="succeeded", seconds=0.5):
        job = self.jobs[name]
        number = len(job.attempts) + 1
        job.attempts.append(Attempt(number, outcome, "w1", at, at + seconds))
        self.evidence.marks.append(start := Mark("start", name, job.id, number, "w1", 1, at))
        if outcome == "succeeded":
            job.result = f"token {number}"
            self.evidence.marks.append(replace(start, word="end", at=at + seconds, note=job.result))

    def tick(self, at, seconds=0.1):
        self.add(f"tick {at}", at, seconds=seconds)
        self.evidence.promises.pop()
        self.evidence.ticks.append(self.evidence.jobs.pop())

    def start_unrecorded(self, name, attempt, worker="w1"):
        self.evidence.marks.append(Mark("start", name, self.jobs[name].id, attempt, worker, 1, 10))

    def alter(self, name, **changes):
        vars(self.jobs[name]).update(changes)

    def breaches(self):
        return [breach for found in check(self.evidence).values() for breach in found]


def test_a_sound_run_passes():
    assert Story().breaches() == []


SPOILERS = [
    ("is stored 0 times", lambda s: s.evidence.jobs.remove(s.jobs["orphan"])),
    ("is stored 2 times", lambda s: s.evidence.jobs.append(Job(99, "orphan", "cancelled"))),
    ("child is stored 0 times", lambda s: s.evidence.jobs.remove(s.jobs["child"])),
    ("unborn is stored 1 times", lambda s: s.evidence.jobs.append(Job(99, "unborn", "cancelled"))),
    ("nobody submitted", lambda s: s.evidence.jobs.append(Job(99, "stranger", "cancelled"))),
    ("which is gone", lambda s: s.alter("plain", id=99)),
    ("started, but is not stored", lambda s: s.evidence.jobs.remove(s.jobs["tidy"])),
    ("never ended", lambda s: s.alter("orphan", state="new")),
    ("gap in its attempts", lambda s: s.jobs["interrupted"].attempts.pop(0)),
    ("do not lead to its state", lambda s: s.run("tidy", 7)),
    ("do not lead to its state", lambda s: s.alter("tidy", state="failed")),
    ("did not return", lambda s: s.alter("interrupted", result="token 1")),
    ("outcome changed", lambda s: s.alter("plain", rewrites=1)),
    ("should be succeeded", lambda s: s.add("x", 10, "lost", state="failed")),
    ("should be succeeded", lambda s: s.add("x", None, state="cancelled")),
    ("should be cancelled", lambda s: s.add("x", 9, after=("doomed",))),
    ("no record of a start", lambda s: s.start_unrecorded("plain", 1)),
    ("no record of a start", lambda s: s.start_unrecorded("plain", 2)),
    ("no record of a start", lambda s: s.start_unrecorded("cancelled", 1, "w2")),
    ("without a cause", lambda s: s.add("x", 30, "lost", "succeeded")),
    ("without a cause", lambda s: s.add("x", 10, "crashed", "succeeded")),
    ("without a cause", lambda s: setattr(s.evidence.harms[0], "worker", "w2")),
    ("started 2 times", lambda s: s.add("x", 10, "lost", "succeeded", once=True)),
    ("after its cancel", lambda s: s.add("x", 9, "retry", "succeeded", cancelled_at=8)),
    ("after its cancel", lambda s: s.add("x", 9, cancelled_at=7, not_before=8)),
    ("before its time", lambda s: s.add("x", 9, not_before=10)),
    ("before plain had succeeded", lambda s: s.add("x", 1.2, after=("plain",))),
    ("before plain had ended", lambda s: s.add("x", 1.2, after_finished=("plain",))),
    ("ran together", lambda s: s.add("x", 20.2, limited=True)),
    (
        "jobs started within",
        lambda s: [s.add(n, 30 + n / 5, seconds=0.1, limited=True) for n in range(4)],
    ),
    ("the run before it went on", lambda s: s.tick(51.05)),
    ("third run within one period", lambda s: (s.tick(51.3), s.tick(51.6))),
    ("has not run since", lambda s: setattr(s.evidence, "calm_since", 60)),
    ("ran again after", lambda s: s.mark("durable", "made", 2, "step0 b")),
    ("returned differently", lambda s: s.mark("durable", "got", 2, "step0 b")),
    ("never made", lambda s: s.mark("durable", "got", 2, "step1 b")),
    ("'event1 yes'", lambda s: s.mark("durable", "got", 2, "event1 yes")),
    ("'event1 no'", lambda s: setattr(s.promises["durable"], "events", ("yes", "no"))),
    ("0 is behind 1", lambda s: s.mark("resumable", "resumed", 2, "0")),
    ("1 is behind 2", lambda s: setattr(s.jobs["resumable"].attempts[0], "outcome", "failed")),
    ("no earlier attempt saved", lambda s: s.mark("resumable", "resumed", 2, "9")),
    ("outlived", lambda s: s.evidence.leftovers.append("process 7 outlived its job")),
    ("ended with status", lambda s: s.evidence.breakdowns.append("web ended with status 1")),
]


@pytest.mark.parametrize(("words", "spoil"), SPOILERS, ids=[words for words, _ in SPOILERS])
def test_a_breach_is_named(words, spoil):
    story = Story()
    spoil(story)
    assert any(words in breach for breach in story.breaches()), story.breaches()


def test_a_mark_cut_short_by_a_kill_spoils_no_other(tmp_path, monkeypatch):
    file = tmp_path / "marks"
    monkeypatch.setenv(marks.FILE_VARIABLE, str(file))
    monkeypatch.setenv(marks.WORKER_VARIABLE, "w1")
    marks.write("start", "cut")
    file.write_bytes(file.read_bytes()[:-9])
    marks.write("start", "whole")
    assert [mark.name for mark in marks.read(file)] == ["whole"]


def test_a_seed_fixes_a_plan_that_has_every_kind_of_fault():
    assert faults.plan(100, seed=1) == faults.plan(100, seed=1) != faults.plan(100, seed=2)
    assert set(faults.plan(len(faults.KINDS), seed=3)) == set(faults.KINDS)
