"""The jobs of the fault run. They write what they do to a file that Shunter knows nothing of."""

import os
import secrets
import signal
import time

import psutil

from benchmarks.chaos.marks import write
from shunter import Fail, Retry, current, job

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
    token = secrets.token_hex(4)
    write("end", name, token)
    return token


brief = job(name="brief")(perform)  # soon packed
lasting = job(name="lasting")(perform)
tick = job(name="tick")(perform)
tick.schedule(f"*/{TICK_SECONDS} * * * * *", arguments={"name": "tick", "seconds": 0.1})
