"""The stored jobs that save their progress. They are apart, as release 0.1.0 cannot load them."""

from shunter import current, job
from tests.releases.workload import add


def attempt() -> int:
    return current.attempt


@job(name="approve", public=True, durable=True)
def approve() -> list:
    first = current.step(attempt)
    return [add.submit(a=first, b=10).result(), current.wait_for("answer")]


@job(name="resume", public=True)
def resume() -> dict:
    if current.saved is None:
        current.checkpoint({"page": 7})
        raise ValueError("Interrupted")
    return current.saved
