"""Jobs with more results or children than travel in one message."""

from shunter import current, job


@job
def produce(number: int, length: int = 0) -> list:
    return [number, "é" * (length // 2)]


@job
def gather() -> list:
    return [[parent.result[0], len(parent.result[1])] for parent in current.parents]


@job
def scatter(count: int, clash: bool = False) -> None:
    for number in range(count):
        key = "clash" if clash and number in (0, count - 1) else None
        produce.options(start_at="1d", idempotency_key=key).submit(number)
