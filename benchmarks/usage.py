"""What a process uses, together with its descendants."""

from contextlib import suppress

import psutil

from shunter.limits import MIB


def _summed(process, read):
    total = 0
    for member in process.family():
        with suppress(psutil.NoSuchProcess):
            total += read(member)
    return total


def cpu_seconds(process):
    """With that of children that have ended."""
    return _summed(process, lambda member: sum(member.cpu_times()[:4]))


def mebibytes(process):
    """Resident, so pages that forks share count for each."""
    return _summed(process, lambda member: member.memory_info().rss) / MIB
