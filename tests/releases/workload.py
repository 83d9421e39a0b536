"""The jobs in the stored releases. Add to them, but keep every name, argument and result."""

import os
import signal
import time
from datetime import date
from pathlib import Path

from shunter import File, Retry, current, job
from shunter_jobs.celery import Celery

celery = Celery("stored", fixups=[])


@job(name="add", aliases=["plus"], public=True, estimate="1s", size="a")
def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    print("adding", a, "and", b, "✓")
    return a + b


@job(name="total", public=True)
def total() -> int:
    return sum(parent.result or 0 for parent in current.parents)


@job(name="split", public=True)
def split() -> None:
    total.options(after=add.submit_many({"a": a} for a in (1, 2))).submit()


@job(name="shout")
def shout(text: File, day: date) -> dict:
    loud = text.read_text().upper()
    return {"text": loud, "file": File.new(f"{day:%B}.txt", loud)}


@job(name="stumble", public=True)
def stumble(acts: list[str]) -> int:
    """It has an act for each attempt, and succeeds once they are used up."""
    match (acts[current.attempt - 1 :] or [""])[0]:
        case "raise":
            raise ValueError("Café «closed»")
        case "retry":
            raise Retry(after=0)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "swell":
            _ballast = b"x" * 400_000_000
            time.sleep(600)
        case "hang":
            File.new("draft.txt", f"attempt {current.attempt}").store()
            print("hanging")
            current.progress(0.5, "half way")
            time.sleep(600)
    return current.attempt


@job(name="wait_for_file", public=True)
def wait_for_file(path: str) -> int:
    current.progress(0.5)
    while not Path(path).exists():
        time.sleep(0.05)
    print("found")
    return current.attempt


@celery.task(name="divide")
def divide(a, b):
    return a / b


add.options(priority=3).schedule(
    "0 6 29 2 *", zone="Europe/Paris", name="leap", arguments={"a": 29}
)
