"""Reads what processes use. Memory means what the system cannot take back: no cached files."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from shunter.limits import KIB, MIB

# About what a new job process costs, as it touches pages that it shares with the fork server.
PROCESS_BYTES = 8 * MIB

_RESIDENT = re.compile(rb"VmHWM:\s+(\d+) kB\nVmRSS:\s+(\d+) kB\n.*\nRssFile:\s+(\d+)")
_MAPPED = re.compile(rb"^(Pss_Anon|Pss_Shmem|Private_Dirty):\s+(\d+)", re.MULTILINE)


class Resident(NamedTuple):
    now: int
    peak: int  # since `reset_peak`
    mapped: int = 0  # of files


@contextmanager
def _opened(pid: int | str, name: str, flags: int) -> Iterator[int]:
    # Every job pays for several of these, and a file object would double the cost.
    descriptor = os.open(f"/proc/{pid}/{name}", flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _proc(pid: int | str, name: str) -> bytes:
    """Empty if the process is gone, or the system has no such file."""
    try:
        with _opened(pid, name, os.O_RDONLY) as descriptor:
            return os.read(descriptor, 8 * KIB)
    except OSError:
        return b""


def _set(name: str, value: bytes) -> bool:
    try:
        with _opened("self", name, os.O_WRONLY) as descriptor:
            return bool(os.write(descriptor, value))
    except OSError:
        return False


def resident(pid: int) -> Resident:
    if found := _RESIDENT.search(_proc(pid, "status")):
        peak, now, files = (int(number) * KIB for number in found.groups())
        return Resident(now - files, peak - files, files)
    try:
        now = psutil.Process(pid).memory_info().rss
    except psutil.Error:
        now = 0
    return Resident(now, now)


def reset_peak() -> bool:
    """Start this process's `Resident.peak` afresh. False where the system cannot."""
    return _set("clear_refs", b"5")


def tree_memory(root: int, root_bytes: int, inherited: int, others: Collection[int]) -> int:
    """What a tree holds beyond what its root inherited. It takes milliseconds a gigabyte."""
    own = max(0, root_bytes - inherited)
    if not others:
        return own
    # Forked processes share pages, so resident sizes must not be added. Both of these sums are
    # lower bounds: one misses pages shared below the root, the other subtracts too much.
    private, proportional = own, -inherited
    for pid in (root, *others):
        sizes = {name: int(n) * KIB for name, n in _MAPPED.findall(_proc(pid, "smaps_rollup"))}
        proportional += sizes.get(b"Pss_Anon", 0) + sizes.get(b"Pss_Shmem", 0)
        if pid != root:
            private += sizes[b"Private_Dirty"] if sizes else resident(pid).now
    return max(private, proportional)


def cpu_seconds(pids: Collection[int]) -> float:
    """Of these processes, and of all the children that they have reaped."""
    total = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            times = psutil.Process(pid).cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def cpu_wait(pid: int) -> float:
    """Seconds that a process's main thread has spent ready to run, but without a CPU."""
    fields = _proc(pid, "schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0


def is_awake(thread: int, pid: int | str = "self") -> bool:
    """Whether a thread is running, or ready to. False where that is not known."""
    return _proc(pid, f"task/{thread}/stat").rpartition(b") ")[2].startswith(b"R")


def ready_threads(pid: int) -> int:
    """How many of a process's threads run, or are ready to. Without /proc, it is taken as one."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return int(psutil.pid_exists(pid))
    return sum(is_awake(int(thread.name), pid) for thread in threads)


def thread_names() -> list[bytes]:
    return [_proc("self", f"task/{each.id}/comm").strip() for each in psutil.Process().threads()]


def prefer_for_oom_kill() -> None:
    """If the kernel ever has to kill for memory, let it be a job rather than the worker."""
    _set("oom_score_adj", b"500")


class Census:
    """Finds the descendants of reapers, looking at each process of the machine only once."""

    def __init__(self) -> None:
        self._root_of: dict[int, int | None] = {}

    def take(self, roots: Collection[int]) -> dict[int, list[int]]:
        """A process is listed from its second sighting: just after vfork it mirrors its parent."""
        before = self._root_of
        alive = psutil.pids()
        self._root_of = {pid: before[pid] for pid in alive if pid in before}
        self._root_of.update((root, root) for root in roots)
        found: dict[int, list[int]] = {root: [] for root in roots}
        for pid in alive:
            root = self._find_root(pid)
            if root in found and root != pid and pid in before:
                found[root].append(pid)
        return found

    def _find_root(self, pid: int) -> int | None:
        line = []
        while pid and pid not in self._root_of and pid not in line:
            line.append(pid)
            try:
                pid = psutil.Process(pid).ppid()
            except psutil.Error:
                return None
        root = self._root_of.get(pid)
        self._root_of.update(dict.fromkeys(line, root))
        return root
