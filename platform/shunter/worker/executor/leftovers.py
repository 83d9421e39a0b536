"""What jobs leave going on in their process: threads, tasks and child processes."""

import asyncio
import os
import resource
import sys
import threading
import time
import traceback
from contextlib import suppress
from types import FrameType

import psutil

from shunter.sdk import context
from shunter.sdk.event_loop import event_loop
from shunter.worker.executor import attribution, footprint
from shunter.worker.executor.own_code import OwnCode

_SETTLE_SECONDS = 2.0
# A thread that waits in one of these does only what a later job hands it.
_WAITS_FOR_WORK = {
    "concurrent.futures.thread:_worker",
    "logging.handlers:QueueListener.dequeue",
    "multiprocessing.pool:worker",
    "queue:Queue.get",
}
# A thread under one of these may come to a job's code at any time.
_RUNS_CALLBACKS = {
    "asyncio.base_events:BaseEventLoop.run_forever",
    "multiprocessing.pool:worker",
    "sched:scheduler.run",
}
# All that happens inside one of these is for the job that asked for it.
_ONE_CALL = {"concurrent.futures.thread:_WorkItem.run", "threading:Timer.run"}
_DELIVERS_A_LOG = "logging.handlers:QueueListener.handle"


class Leftovers:
    """Create it after the imports. What they started is not held against any job."""

    def __init__(self, own_code: OwnCode, reaper: int, worker_log: int) -> None:
        self._own_code = own_code
        self._worker_log = worker_log
        self._parents = (os.getpid(), reaper)
        self._known_pids = set(psutil.pids())
        self._reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._working: set[int] = set()
        self._of_libraries: list[FrameType] = []  # of threads that go on by themselves
        self._hold_callbacks = False
        self._of_imports: set[FrameType] = set()
        self.settle_threads()
        self._of_imports, context.left_behind = context.left_behind, set()

    def settle_threads(self) -> bool:
        """Let libraries' threads finish what a job gave them, such as its last log records.

        Returns whether the job has left threads at work that were not at work before it.
        """
        before, self._working, self._of_libraries = self._working, set(), []
        if len(sys._current_frames()) > 1 or context.left_behind:
            deadline = time.monotonic() + _SETTLE_SECONDS
            while self._look_at_threads() and time.monotonic() < deadline:
                time.sleep(0.0002)
            if context.left_behind:
                attribution.divert_left_behind(self._worker_log)
        return not self._working <= before

    def may_act(self) -> bool:
        """Whether code that a job left may yet run by itself, during some later job."""
        if self._of_libraries and not self._hold_callbacks:
            held = [each for frame in self._of_libraries for each in frame.f_locals.values()]
            self._hold_callbacks = self._own_code.is_reached_from(held)
        if self._working or self._hold_callbacks:
            return True
        if not (loop := event_loop.loop) or loop.is_closed():
            return False
        timers = (each for each in getattr(loop, "_scheduled", ()) if not each.cancelled())
        homes = (getattr(timer._callback, "__globals__", None) for timer in timers)
        return bool(asyncio.all_tasks(loop)) or any(
            home is None or self._own_code.has(home) for home in homes
        )

    def has_processes(self) -> bool:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            # An orphan can only come of a child, so most jobs need no look at the machine.
            before, self._reaped = self._reaped, resource.getrusage(resource.RUSAGE_CHILDREN)
            if before == self._reaped:
                return False
        known, self._known_pids = self._known_pids, set(psutil.pids())
        for pid in self._known_pids - known:
            with suppress(psutil.Error):
                if psutil.Process(pid).ppid() in self._parents:
                    return True
        return False

    def _look_at_threads(self) -> bool:
        """Notes those that are at work. Returns whether any is worth waiting for."""
        threads = {thread.ident: thread for thread in threading.enumerate()}
        del threads[threading.get_ident()]
        # Read first: a thread that has just been woken still shows the frame where it waited.
        awake = {id for id, each in threads.items() if footprint.is_awake(each.native_id or 0)}
        self._working, self._of_libraries, unsettled = set(), [], False
        left: set[FrameType] = set()
        for ident, frame in sys._current_frames().items():
            if ident == threading.get_ident():
                continue
            frames = [each for each, _ in traceback.walk_stack(frame)]
            calls = [name for name in map(_name, frames) if not name.startswith("threading:")]
            own = any(self._own_code.has(each.f_globals) for each in frames)
            idle = bool(calls) and calls[0] in _WAITS_FOR_WORK
            # Such as a client's heartbeat or tqdm's monitor.
            of_a_library = bool(calls) and not own and _RUNS_CALLBACKS.isdisjoint(calls)
            is_daemon = ident in threads and threads[ident].daemon
            if _DELIVERS_A_LOG in calls or (ident in awake and (idle or not own)):
                unsettled = True
            elif (idle and not (own and _will_time_out(frames))) or (of_a_library and is_daemon):
                self._of_libraries += frames if not idle or _will_time_out(frames) else []
                continue
            self._working.add(ident)
            left.update(each for each in frames if _name(each) in _ONE_CALL)
            # A daemon may be a client's that serves later jobs. A script would wait for any other.
            serves = is_daemon or (_WAITS_FOR_WORK | _RUNS_CALLBACKS).intersection(calls)
            if own and ident in threads and not serves:
                left.add(frames[-1])
        context.left_behind = left - self._of_imports
        return unsettled


def _will_time_out(frames: list[FrameType]) -> bool:
    """Whether a thread that waits for work will go on by itself if none comes."""
    waiting = next(frame for frame in frames if _name(frame) in _WAITS_FOR_WORK)
    return waiting.f_locals.get("timeout") is not None


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}"
