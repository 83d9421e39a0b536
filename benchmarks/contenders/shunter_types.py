from benchmarks import work
from shunter import job

globals().update(
    (name, job(name=name, size=work.SIZED_BY.get(name))(function))
    for name, function in work.KINDS.items()
    if name != "fetch_blocking"
)
# One slot holds each of these, or two for `pause`.
pause = job(name="pause", per_process=5_000)(work.pause)
fetch = job(name="fetch", per_process=2_000)(work.fetch)
fetch_blocking = job(name="fetch_blocking", per_process=200)(work.fetch_blocking)


@job(name="visit", per_process=5_000, limit_key="{host}", concurrency=2, rate="4/s")
async def visit(host: int, seconds: float) -> float:
    return await work.pause(seconds)
