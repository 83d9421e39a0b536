"""A durable job that waits for a person."""

from shunter import current, job


def build(version: str) -> str:
    return f"built {version}"


@job(name="approving.release", durable=True, public=True)
def release(version: str, answers: int = 1) -> list:
    built = current.step(build, version)
    return [built, *(current.wait_for("approval", timeout="7d") for _ in range(answers))]
