"""The jobs of the fault run that keep their progress, and the checks of their marks."""

import os
import secrets
import signal
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.marks import Mark, write
from benchmarks.chaos.workload import brief, finish
from shunter import current, job

STEPS = 3
EVENT = "go"
TURNS, TURN_SECONDS = 30, 0.07
STOPS_AT = 25
LOST_BY_A_CRASH = 1.0  # seconds of checkpoints, as the manual states


@job(name="journey", durable=True)
def journey(name: str, seconds: float = 0, act: str = "") -> str:
    """It marks what each step made, and what each step and wait returned in each replay."""
    write("start", name)
    for place in range(STEPS):
        write("got", name, f"step{place} {current.step(_step, name, place, seconds)}")
        if (act, place, current.attempt) == ("crash", 1, 1):
            os.kill(os.getpid(), signal.SIGKILL)
    brief.submit(f"{name}.child").wait()
    current.sleep(0.2)
    for place in range(2):
        write("got", name, f"event{place} {current.wait_for(EVENT)}")
    try:
        write("got", name, f"event2 {current.wait_for(EVENT, timeout=0.2)}")
    except TimeoutError:  # as it should, since only two are sent
        return finish(name)
    return ""


def _step(name: str, place: int, seconds: float) -> str:
    time.sleep(seconds)
    write("made", name, f"step{place} {(token := secrets.token_hex(4))}")
    return token


@job(name="resumable")
def resumable(name: str, seconds: float = 0, act: str = "") -> str:
    write("start", name)
    write("resumed", name, str(first := current.saved or 0))
    for turn in range(first + 1, TURNS + 1):
        time.sleep(TURN_SECONDS)
        write("saving", name, str(turn))
        current.checkpoint(turn)
        match act, turn == STOPS_AT, current.attempt:
            case "raise", True, 1:
                raise ValueError(name)
            case "crash", True, 1:
                os.kill(os.getpid(), signal.SIGKILL)
    return finish(name)


def repeated_steps(evidence: Evidence) -> Iterator[str]:
    made = _by_key(evidence, "made", "step")
    for key, (first, *later) in _by_key(evidence, "got", "step").items():
        if any(mark.note != first.note for mark in later):
            yield _tell(first, "was returned differently in a replay")
        if all(mark.note != first.note for mark in made[key]):
            yield _tell(first, "was returned, but never made")
        if any(mark.attempt > first.attempt for mark in made[key]):
            yield _tell(first, "ran again after it had returned")


def misdelivered_events(evidence: Evidence) -> Iterator[str]:
    sent = {promise.name: promise.events for promise in evidence.promises if promise.events}
    taken = defaultdict(set)
    for marks in _by_key(evidence, "got", "event").values():
        for mark in marks:
            taken[mark.name].add(mark.note)
    for stored in evidence.jobs:
        due = {f"event{place} {value}" for place, value in enumerate(sent.get(stored.name, ()))}
        got = taken[stored.name]
        if got - due or (due - got and stored.state == "succeeded"):
            yield f"job {stored.id} ({stored.name}) was sent {sorted(due)}, and got {sorted(got)}"


def lost_checkpoints(evidence: Evidence) -> Iterator[str]:
    """A lost worker may have been cut off for any time, so its own may all be gone."""
    outcomes = {(j.id, each.number): each.outcome for j in evidence.jobs for each in j.attempts}
    marks = defaultdict(list)
    for mark in evidence.marks:
        if mark.word in ("resumed", "saving"):
            marks[mark.job].append(mark)
    for resumed in (mark for mark in evidence.marks if mark.word == "resumed"):
        if outcomes.get((resumed.job, resumed.attempt)) == "lost":
            continue  # It may have started after its replacement.
        earlier = [mark for mark in marks[resumed.job] if mark.attempt < resumed.attempt]
        last_at = {mark.attempt: mark.at for mark in earlier}
        if resumed.note not in {"0", *(mark.note for mark in earlier)}:
            yield _tell(resumed, "is a checkpoint that no earlier attempt saved")
        for mark in earlier:
            outcome = outcomes.get((mark.job, mark.attempt))
            is_recent = outcome == "crashed" and last_at[mark.attempt] - mark.at < LOST_BY_A_CRASH
            is_safe = mark.word == "resumed" or not (is_recent or outcome == "lost")
            if is_safe and int(mark.note) > int(resumed.note):
                yield _tell(resumed, f"is behind {mark.note}, of attempt {mark.attempt}")
                break


def _by_key(evidence: Evidence, word: str, kind: str) -> dict[tuple[int, str], list[Mark]]:
    """The marks of each step or wait, by attempt."""
    found = defaultdict(list)
    for mark in sorted(evidence.marks, key=lambda mark: mark.attempt):
        if mark.word == word and mark.note.startswith(kind):
            found[mark.job, mark.note.partition(" ")[0]].append(mark)
    return found


def _tell(mark: Mark, what: str) -> str:
    return f"job {mark.job} ({mark.name}), attempt {mark.attempt}: {mark.note} {what}"
