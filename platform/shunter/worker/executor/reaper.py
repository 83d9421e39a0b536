"""The parent of one job process. It does for that job's tree what init does for a script's.

Orphans fall to it and are reaped at once, so a job never meets them as children or as zombies.
When the job process has gone, it ends all that is left, and only then tells the slot.
"""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from shunter.sdk import scratch
from shunter.worker.executor import trees
from shunter.worker.executor.job_process import Descriptors
from shunter.worker.executor.result_buffer import ResultBuffer


def fork_job_process(descriptors: Descriptors) -> None:
    """Returns only in the job process."""
    try:
        trees.die_with_parent()
        trees.adopt_orphans()
        if pid := os.fork():
            _wait_for(pid, descriptors)
    except OSError as error:
        print(f"Cannot start a job process: {error}", file=sys.stderr)
        os._exit(1)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _wait_for(job_process: int, descriptors: Descriptors) -> NoReturn:
    header = ResultBuffer(descriptors.buffer).header
    while True:
        pid, status, usage = os.wait3(0)
        if pid == job_process:
            break
        header.orphans_cpu_seconds += usage.ru_utime + usage.ru_stime
    if sys.platform != "linux":
        trees.kill_group(job_process)
    trees.end_strays()
    scratch.sweep()
    with suppress(OSError):
        os.write(descriptors.channel, b"%d" % os.waitstatus_to_exitcode(status))
    os._exit(0)
