"""What runs in a job process: it waits for an order, runs its jobs, and says that it is done."""

import gc
import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from shunter import limits
from shunter.client import backend
from shunter.errors import InvalidInput
from shunter.parsing.wording import storable
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Saved
from shunter.sdk import chunks, failures, runner
from shunter.sdk.attempt_files import pass_on
from shunter.sdk.context import Host, Running, running
from shunter.sdk.definition import JobType
from shunter.sdk.event_loop import event_loop
from shunter.sdk.loading import load_modules
from shunter.worker.executor import footprint, libraries, streams, trees
from shunter.worker.executor.integrity import Integrity
from shunter.worker.executor.leftovers import Leftovers
from shunter.worker.executor.line import ProcessEnd
from shunter.worker.executor.meter import Meter
from shunter.worker.executor.own_code import OwnCode
from shunter.worker.executor.result_buffer import (
    CHUNK_RESULT_BYTES,
    PACK_RESULT_BYTES,
    Order,
    ResultBuffer,
)
from shunter.worker.executor.shared_loop import SharedLoop

STOP_SIGNAL = signal.SIGUSR1
GO = DONE = b"."
# Inspecting the process costs more than a packed job does, so a pack does it only this often.
_INSPECT_SECONDS = 0.005
_CHUNK_OUTPUT_SECONDS = 0.25  # to wait for the slot to read what the call before wrote

Types = Mapping[str, JobType[..., Any]]


class Descriptors(NamedTuple):
    channel: int
    line: int
    buffer: int
    output_in: int
    output_out: int  # only to see whether the slot has read everything


class JobLoop:
    """It serves one type or pool. Without `types`, it imports the modules for its first job."""

    def __init__(self, descriptors: Descriptors, modules: Sequence[str], types: Types | None):
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        os.setsid()
        trees.die_with_parent()
        footprint.prefer_for_oom_kill()
        self._worker_log = os.dup(2)
        streams.redirect(descriptors.output_in)
        self._modules, self._types = modules, types
        self._channel = descriptors.channel
        self._buffer = ResultBuffer(descriptors.buffer)
        # Not by name: a deploy may remove or replace the folder while the worker drains.
        self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        given = set(descriptors) - {descriptors.output_in}
        self._ours = (0, 1, 2, self._folder, self._worker_log, *given)
        self._line = ProcessEnd(descriptors.line)
        self._host = Host(
            self._line.call,
            self._buffer.checkpoints.write,
            self._park,
            lambda: self._header.yielded,
        )
        self._order: Order | None = None  # None once a parked job has been dropped
        self._cpu_before = 0.0  # when the order began
        self._integrity = Integrity(self._ours)
        # One call sees both output that is unread and any descriptor that has been closed.
        self._poller = select.poll()
        for descriptor in set(self._ours) - {self._folder}:  # poll takes O_PATH for closed
            self._poller.register(descriptor, 0)
        self._poller.modify(descriptors.output_out, select.POLLIN)
        self._stopped = self._prepared = self._was_shared = False
        self._header = header = self._buffer.header
        self._meter = Meter(header)
        header.inherited, header.reaper = self._meter.inherited, os.getppid()
        header.pid = os.getpid()

    def serve(self) -> bool:
        """Returns when it is time for the process to end: whether it was ever given an order."""
        ordered = False
        while self._wait_for_order():
            ordered = True
            signal.signal(STOP_SIGNAL, self._on_stop)
            try:
                self._order = self._buffer.order()
                self._run_order(self._order)
            except runner.Stopped:
                self._header.spent = True
                if self._prepared:
                    self._clear_up(None)
            if not self._integrity.owns(self._channel):
                break
            if self._order:
                self._say_done()
        return ordered

    def _say_done(self) -> None:
        with suppress(ConnectionError):
            os.write(self._channel, DONE)

    def _wait_for_order(self) -> bool:
        try:
            if not self._header.spent:
                event_loop.run_until_readable(self._channel)
            return bool(os.read(self._channel, 1))
        except ConnectionError:
            return False

    def _prepare(self, order: Order) -> None:
        """Libraries read these settings once, so the pool sends only orders that agree."""
        if order.gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, order.gpus))
        if order.threads:
            libraries.limit_threads(order.threads)
        if self._types is None:
            os.fchdir(self._folder)
            self._types = load_modules(self._modules)
            gc.freeze()
            self._integrity = Integrity(self._ours)
        os.environ[backend.JOB_PROCESS] = str(self._header.pid)
        self._output = streams.JobOutput()
        self._leftovers = Leftovers(OwnCode(self._types), self._header.reaper, self._worker_log)
        self._header.cpu_seconds = self._meter.lifetime_cpu_seconds()
        self._prepared = True

    def _run_order(self, order: Order) -> None:
        if order.shared:
            self._serve_shared(order)
            return
        if self._header.cut:
            return
        if not self._prepared and not self._prepare_as_first_job(order):
            return
        job_type = (self._types or {}).get(order.type)
        self._meter.start()
        if job_type and job_type.is_chunked:
            self._run_chunk(job_type, order)
        else:
            self._run_in_turn(job_type, order)
        self._note_totals()

    def _note_totals(self) -> None:
        with suppress(Exception):  # Only a spent process can fail here.
            self._header.retained = self._meter.retained()
            self._header.cpu_seconds = self._meter.lifetime_cpu_seconds()

    def _serve_shared(self, order: Order) -> None:
        with socket.socket(fileno=os.dup(self._channel)) as channel:
            commands, events = socket.recv_fds(channel, 1, 2)[1]
        if not self._prepared:
            self._prepare(order)
        assert self._types
        os.fchdir(self._folder)
        job_type = self._types[order.type]
        SharedLoop(job_type, order.gpus or (), self._buffer, self._line, commands, events).serve()
        self._header.private = self._was_shared = True  # What those jobs left is not looked for.
        self._clear_up(None)
        self._inspect(None)
        self._note_totals()

    def _run_chunk(self, job_type: JobType[..., Any], order: Order) -> None:
        header, buffer, gpus = self._header, self._buffer, order.gpus or ()
        cpu_before = 0.0

        def on_call(size: int) -> None:
            nonlocal cpu_before
            self._wait_until_read(time.monotonic() + _CHUNK_OUTPUT_SECONDS)
            os.fchdir(self._folder)
            cpu_before = time.process_time()
            header.started_at, header.call_size = time.monotonic(), size
            header.started, header.preparing = header.finished + 1, False

        chunk = chunks.Chunk(job_type, gpus, buffer.note_progress, order.signature, on_call)
        for ends in chunk.run(order.work):
            first = ends[0] if ends else None
            self._clear_up(first)
            if self._stopped:
                raise runner.Stopped  # the function caught it
            if first:
                first.cpu_seconds = time.process_time() - cpu_before
                self._inspect(first)
                cpu_share = first.cpu_seconds / len(ends)
                header.spent |= bool(gpus) and first.outcome is not Outcome.SUCCEEDED
            for end in ends:
                if end and first:
                    end.offset, end.cpu_seconds = header.started_at - order.granted_at, cpu_share
                    end.peak_memory, end.cpu_wait = first.peak_memory, first.cpu_wait
                buffer.append(end)
                if header.entry_bytes > CHUNK_RESULT_BYTES:
                    return
            if ends and (header.spent or header.cut):
                return

    def _run_in_turn(self, job_type: JobType[..., Any] | None, order: Order) -> None:
        header, buffer, gpus = self._header, self._buffer, order.gpus or ()
        last, note_progress, signature = order.work[-1], buffer.note_progress, order.signature
        host = self._host
        inspected_at = now = time.monotonic()
        self._cpu_before = cpu_before = time.process_time()
        for number, work in enumerate(order.work, 1):
            os.fchdir(self._folder)
            header.started_at = now
            header.started, header.preparing = number, False
            try:
                end = (
                    runner.run(
                        job_type, work, gpus, note_progress, signature, buffer.fetch_page, host
                    )
                    if job_type
                    else None
                )
            except runner.SchemaMismatch:
                end = None
            self._clear_up(end)
            if self._stopped:
                raise runner.Stopped  # the job caught it
            if self._order is not order:  # The job was parked.
                if self._order and end:
                    self._end_alone(self._order, end)
                    self._inspect(end)
                    buffer.append(end)
                return
            if end:
                cpu = time.process_time()
                end.offset, end.cpu_seconds = now - order.granted_at, cpu - cpu_before
                cpu_before = cpu
                if gpus and end.outcome is not Outcome.SUCCEEDED:
                    header.spent = True  # After some errors, CUDA fails every later call.
                if work is last or now + end.seconds - inspected_at > _INSPECT_SECONDS:
                    self._inspect(end)
                    inspected_at, cpu_before = time.monotonic(), time.process_time()
            buffer.append(end)
            if work is last or header.entry_bytes > PACK_RESULT_BYTES:
                break
            self._wait_until_read(order.deadline)
            # The clock is read after the entry is written. So a slot that sees a job running
            # after the deadline knows that no other will start.
            now = time.monotonic()
            if now >= order.deadline or header.spent or header.cut:
                break
        if work is not last:
            self._inspect(None)

    def _park(self, attempt: Running, cursor: int, seconds: float) -> Future[bool] | None:
        """See `Host.park`. The job's next attempt, if it comes here, is the next order."""
        header, job = self._header, attempt.work.job
        if not self._order or len(self._order.work) > 1 or header.spent:
            return None
        end = End(job, Outcome.WAITING, 0.0, 0.0, saved=Saved(cursor=cursor))
        self._end_alone(self._order, end)
        self._meter.read(end)
        self._output.finish()
        self._buffer.append(end)
        self._note_totals()
        self._order, header.parked, header.private = None, job, True
        self._say_done()
        order = self._order_within(seconds)
        header.parked = 0
        if order and [work.job for work in order.work] == [job] and not header.cut:
            os.read(self._channel, 1)
            pass_on(attempt, order.work[0], order.signature)
            self._meter.start()
            self._order, self._cpu_before = order, time.process_time()
            header.started_at, header.started = time.monotonic(), 1
        resumed: Future[bool] = Future()
        resumed.set_result(self._order is not None)
        return resumed

    def _order_within(self, seconds: float) -> Order | None:
        """It stays unread."""
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        with socket.socket(fileno=os.dup(self._channel)) as channel, suppress(ConnectionError):
            if poller.poll(1000 * seconds) and channel.recv(1, socket.MSG_PEEK):
                return self._buffer.order()
        return None

    def _end_alone(self, order: Order, end: End) -> None:
        """Time an attempt that had its order to itself."""
        started_at = self._header.started_at
        end.offset, end.seconds = started_at - order.granted_at, time.monotonic() - started_at
        end.cpu_seconds = time.process_time() - self._cpu_before

    def _prepare_as_first_job(self, order: Order) -> bool:
        """The first job gets the imports' output and memory, and a stop for it ends them."""
        header = self._header
        header.started_at, header.preparing = time.monotonic(), True
        header.started = 1
        try:
            self._prepare(order)
        except InvalidInput as error:
            # They worked when the worker started, so a deploy may be under way. It is tried again.
            end = End(order.work[0].job, Outcome.CRASHED, header.started_at - order.granted_at, 0)
            if self._stopped:
                raise runner.Stopped from None
            failures.record(end, Outcome.CRASHED, error)
            self._buffer.append(end)
            header.spent = True
        return self._prepared

    def _clear_up(self, end: End | None) -> None:
        """After every job. Nothing that goes wrong here may change the job's outcome."""
        header = self._header
        signal.alarm(0)  # or it would go off in a later job
        try:
            left_threads = self._leftovers.settle_threads()
            self._output.finish()
        except Exception:
            header.spent = True
            return
        # A job that failed had no chance to end its threads.
        if event_loop.cancelled_tasks or (left_threads and end and end.error):
            header.spent = True

    def _inspect(self, end: End | None) -> None:
        header = self._header
        try:
            header.spent |= self._leftovers.has_processes() or not self._integrity.holds()
            header.private = self._was_shared or self._leftovers.may_act()
            if end:
                self._meter.read(end)
        except Exception:
            header.spent = True

    def _wait_until_read(self, deadline: float) -> None:
        """The slot gives what it reads to the job that started last."""
        while time.monotonic() < deadline:
            events = [event for _, event in self._poller.poll(0)]
            if select.POLLNVAL in events:
                self._header.spent = True
            if self._header.spent or select.POLLIN not in events:
                return
            time.sleep(0.00002)

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        header = self._header
        if os.getpid() != header.pid or self._stopped or self._buffer.running() != header.stop:
            return
        self._stopped = True
        if attempt := running():
            attempt.stopping = True
        where = failures.stopped_at(traceback.extract_stack(frame))
        header.stack = storable(where, limits.TRACEBACK_LENGTH).encode()
        raise runner.Stopped
