"""What runs in a job process: it waits for an order, runs its jobs, and says that it is done."""

import faulthandler
import logging
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from shunter import limits
from shunter.parsing.wording import storable
from shunter.protocol.states import Outcome
from shunter.sdk import runner
from shunter.sdk.definition import JobType
from shunter.worker.executor import footprint, trees
from shunter.worker.executor.meter import Meter
from shunter.worker.executor.result_buffer import PACK_RESULT_BYTES, Order, ResultBuffer

STOP_SIGNAL = signal.SIGUSR1
GO = DONE = b"."
# Reading memory costs more than a packed job does, so a pack reads it only this often.
_MEASURE_SECONDS = 0.005


class Descriptors(NamedTuple):
    channel: int
    buffer: int
    output_in: int
    output_out: int  # only to see whether the slot has read everything


class JobLoop:
    def __init__(self, types: Mapping[str, JobType[..., Any]], descriptors: Descriptors) -> None:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._types = types
        self._channel = socket.socket(fileno=descriptors.channel)
        self._buffer = ResultBuffer(descriptors.buffer)
        self._header = self._buffer.header
        self._unread = select.poll()
        self._unread.register(descriptors.output_out, select.POLLIN)
        # Not by name: a deploy may remove or replace the folder while the worker drains.
        self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._stopped = self._forked = False
        os.register_at_fork(after_in_child=self._after_fork)
        _isolate()
        _send_output_to(descriptors.output_in)
        self._stdout, self._stderr, self._streams = sys.stdout, sys.stderr, flush_streams()
        self._meter = Meter()
        self._header.inherited = self._meter.inherited
        self._header.pid = os.getpid()

    def serve(self) -> None:
        while self._channel.recv(1):
            signal.signal(STOP_SIGNAL, self._on_stop)
            try:
                self._run_order(self._buffer.order())
            except runner.Stopped:
                self._flush()
                self._header.spent = True
            else:
                self._header.retained = self._meter.retained()
                self._header.cpu_seconds = self._meter.lifetime_cpu_seconds()
            self._channel.sendall(DONE)

    def _run_order(self, order: Order) -> None:
        header, buffer, meter = self._header, self._buffer, self._meter
        job_type, gpus = self._types.get(order.type), order.gpus or ()
        if order.gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        last, note_progress, signature = order.work[-1], buffer.note_progress, order.signature
        meter.start()
        measured_at = now = time.monotonic()
        cpu_before = time.process_time()
        threads = threading.active_count()
        for work in order.work:
            if header.cut:
                return
            os.fchdir(self._folder)
            header.started_at = now
            header.started += 1
            try:
                end = (
                    runner.run(job_type, work, gpus, note_progress, signature) if job_type else None
                )
            except runner.SchemaMismatch:
                end = None
            signal.alarm(0)  # or it would go off in a later job
            self._flush()
            if self._stopped:
                raise runner.Stopped  # the job caught it
            if end and end.outcome is not Outcome.SUCCEEDED:
                # Threads that it had no chance to end must not reach the next job.
                # After some errors CUDA fails every call for as long as the process lives.
                header.spent |= threading.active_count() > threads or bool(gpus)
            if end:
                cpu = time.process_time()
                end.offset, end.cpu_seconds = now - order.granted_at, cpu - cpu_before
                cpu_before = cpu
                if work is last or now + end.seconds - measured_at > _MEASURE_SECONDS:
                    header.spent |= _has_live_children()
                    meter.read(end, header.most_mapped)
                    if work is not last:
                        meter.start()
                        measured_at, cpu_before = time.monotonic(), time.process_time()
            buffer.append(end)
            if work is last or header.spent or header.entry_bytes > PACK_RESULT_BYTES:
                break
            # The slot gives what it reads to the job that started last.
            while self._unread.poll(0) and time.monotonic() < order.deadline:
                time.sleep(0.00002)
            # The clock is read after the entry is written. So a slot that sees a job running
            # after the deadline knows that no other will start.
            now = time.monotonic()
            if now >= order.deadline:
                break
        header.spent |= _has_live_children()

    def _flush(self) -> None:
        if sys.stdout is not self._stdout or sys.stderr is not self._stderr:
            flush_streams()
            sys.stdout, sys.stderr = self._stdout, self._stderr
        try:
            for stream in self._streams:
                stream.flush()
        except (OSError, ValueError):
            self._header.spent = True  # the job closed it
        trees.libc.fflush(None)

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        if self._forked or self._stopped or self._buffer.running() != self._header.stop:
            return
        self._stopped = True
        stack = traceback.extract_stack(frame)
        ours = max((n for n, at in enumerate(stack) if at.filename == runner.__file__), default=-1)
        where = "".join(["Stopped at (most recent call last):\n", *stack.format()[ours + 1 :]])
        self._header.stack = storable(where, limits.TRACEBACK_LENGTH).encode()
        raise runner.Stopped

    def _after_fork(self) -> None:
        self._forked = True
        self._channel.close()


def _isolate() -> None:
    os.setsid()
    trees.die_with_parent()
    trees.adopt_orphans()
    footprint.prefer_for_oom_kill()
    # Unlike the standard library, NumPy would give every fork the same random numbers.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def flush_streams() -> list[Any]:
    """Returns those that can be flushed. A job or a module may have put anything in their place."""
    flushed: list[Any] = []
    streams: tuple[Any, ...] = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for stream in streams:
        if stream not in flushed:
            with suppress(Exception):
                stream.flush()
                flushed.append(stream)
    return flushed


def _send_output_to(pipe: int) -> None:
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.close(pipe)
    faulthandler.enable(2)
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")


def _has_live_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
