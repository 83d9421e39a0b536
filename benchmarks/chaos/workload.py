"""The jobs of the fault run. They write what they do to a file that Shunter knows nothing of."""

import asyncio
import os
import secrets
import signal
import time

import psutil

from benchmarks.chaos.marks import write
from shunter import Fail, Retry, current, job
from shunter.protocol.wire import Work
from shunter.sdk import context

CHILDREN = 3
TICK_SECONDS = 2


def perform(name: str, seconds: float = 0, act: str = "") -> str:
    """Returns a token that no other execution has, which its end mark holds too."""
    write("start", name)
    match act, current.attempt:
        case "raise", 1:
            raise ValueError(name)
        case "retry", 1:
            raise Retry(after=0.2)
        case "crash", 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case ("fail once", 1) | ("fail", _):
            raise Fail(name)
        case "spawn", _:
            children = brief.submit_many({"name": f"{name}.{n}"} for n in range(CHILDREN))
            brief.options(after=children).submit(f"{name}.last")
        case "daemon", _:
            daemon = psutil.Popen(["sleep", "3600"], start_new_session=True)
            write("daemon", name, f"{daemon.pid}@{daemon.create_time()}")
    if seconds:
        time.sleep(seconds)
    return finish(name)


def finish(name: str, work: Work | None = None) -> str:
    token = secrets.token_hex(4)
    write("end", name, token, work)
    return token


@job(name="waiting", per_process=50)
async def waiting(name: str, seconds: float = 0, act: str = "") -> str:
    write("start", name)
    await asyncio.sleep(seconds)
    return finish(name)


@job(name="chunked", chunk=16, chunk_wait="20ms")
def chunked(name: list[str], seconds: list[float]) -> list[str]:
    members = list(zip(name, context.running().chunk, strict=True))
    for each, work in members:
        write("start", each, work=work)
    time.sleep(max(seconds))
    return [finish(each, work) for each, work in members]


threaded = job(name="threaded", per_process=20)(perform)
brief = job(name="brief")(perform)  # soon packed
lasting = job(name="lasting")(perform)
tick = job(name="tick")(perform)
tick.schedule(f"*/{TICK_SECONDS} * * * * *", arguments={"name": "tick", "seconds": 0.1})
