"""Submits the small job. It has a process of its own, so that a busy case does not delay it."""

import sys
import time

from benchmarks.stalls import workload
from shunter_site.startup import setup_django

if __name__ == "__main__":
    setup_django()
    while True:
        workload.stamp.submit(sys.argv[1], time.monotonic())
        time.sleep(0.2)
