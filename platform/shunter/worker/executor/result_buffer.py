"""Memory that a job process shares with its slot.

The process notes there which job it is in and how each one ended. That costs no system call, and
the slot can read it at any time, also after the process has died.
"""

import ctypes
import fcntl
import math
import mmap
import os
import tempfile
import threading
import time

import msgspec

from shunter import limits
from shunter.parsing.wording import storable
from shunter.protocol.wire import End, PageRequest, ParentPage, Work
from shunter.sdk.context import Gpu
from shunter.worker.executor import checkpoint_buffer

PACK_RESULT_BYTES = 4 * limits.MIB  # a pack ends once its entries pass this
CHUNK_RESULT_BYTES = 12 * limits.MIB  # and a chunk, whose jobs have no children, after this
NOTE_LENGTH = 200
_ENTRIES_AT = 128 * limits.KIB
_CHECKPOINTS_AT = PACK_RESULT_BYTES + limits.RESULT_BYTES + limits.CHILDREN_BYTES + limits.MIB
_ORDER_AT = _CHECKPOINTS_AT + checkpoint_buffer.BYTES
_KEPT_BYTES = 256 * limits.KIB


class Order(msgspec.Struct, array_like=True):
    """Times are on the monotonic clock, which all processes of a machine share."""

    type: str
    work: list[Work]
    gpus: list[Gpu] | None  # None on a worker that has none to assign
    threads: int | None  # the most for BLAS, OpenMP and their like
    granted_at: float
    deadline: float  # after this, no job starts but the first
    signature: str = ""  # of the grant
    shared: bool = False  # its jobs follow through a pair of pipes


class Header(ctypes.Structure):
    _fields_ = (
        # Written by the process.
        ("pid", ctypes.c_int64),
        ("reaper", ctypes.c_int64),  # the pid of its parent
        ("inherited", ctypes.c_int64),  # bytes that it shares with the fork server
        ("retained", ctypes.c_int64),  # bytes that earlier jobs left in it
        ("rises", ctypes.c_int64),  # readings at which its memory had grown
        ("cpu_seconds", ctypes.c_double),  # of its whole life, up to the last order's end
        ("spent", ctypes.c_bool),  # it must not run another order
        ("private", ctypes.c_bool),  # a job left code at work, so it serves only that job's owner
        ("preparing", ctypes.c_bool),  # its first job is still waiting for the imports
        ("parked", ctypes.c_int64),  # the waiting job that it could go on with, or else 0
        ("started", ctypes.c_int64),  # jobs of this order
        ("call_size", ctypes.c_int64),  # jobs in a chunk's call, from the one that started last
        ("on_loop", ctypes.c_int64),  # the job whose code a shared loop is in, or else 0
        ("turns", ctypes.c_int64),  # callbacks that this loop has begun
        ("started_at", ctypes.c_double),
        ("finished", ctypes.c_int64),
        ("entry_bytes", ctypes.c_int64),
        ("progress_of", ctypes.c_int64),  # the value of `started` when progress was last noted
        ("fraction", ctypes.c_double),
        ("note", ctypes.c_char * (4 * NOTE_LENGTH + 1)),
        ("stack", ctypes.c_char * (4 * limits.TRACEBACK_LENGTH + 1)),  # where a stop found the job
        ("request", ctypes.c_char * 128),  # for a page of parents
        ("requests", ctypes.c_int64),
        # Written by its reaper.
        ("orphans_cpu_seconds", ctypes.c_double),
        # Written by the slot.
        ("order_bytes", ctypes.c_int64),
        ("page_bytes", ctypes.c_int64),  # which follow the order
        ("answers", ctypes.c_int64),  # the value of `requests` that the page answers
        ("most_mapped", ctypes.c_int64),  # bytes of files that the monitor has seen it map
        ("yielded", ctypes.c_double),  # seconds for which this order has been suspended
        ("cut", ctypes.c_bool),  # start no more jobs
        ("stop", ctypes.c_int64),  # the index of the job that the stop signal is meant for
    )


_ORDERS = msgspec.json.Decoder(Order)
_ENTRIES = msgspec.json.Decoder(list[End | None])
_encode = msgspec.json.Encoder().encode


class ResultBuffer:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _ORDER_AT)
        self.header = Header.from_buffer(self._memory)
        self.checkpoints = checkpoint_buffer.CheckpointBuffer(self._memory, _CHECKPOINTS_AT)
        self._asking = threading.Lock()
        self._open = 0  # the number of the request that the slot last saw

    @classmethod
    def create(cls) -> "ResultBuffer":
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("shunter-results")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _ORDER_AT)  # sparse: only what is written takes memory
        return cls(descriptor)

    def close(self) -> None:
        os.close(self.descriptor)

    def place(self, order: Order) -> None:
        header = self.header
        header.started = header.finished = header.entry_bytes = header.progress_of = 0
        header.cut, header.stop, header.most_mapped, header.call_size = False, -1, 0, 1
        header.answers, header.page_bytes, header.yielded = header.requests, 0, 0.0
        header.order_bytes = os.pwrite(self.descriptor, _encode(order), _ORDER_AT)

    def order(self) -> Order:
        return _ORDERS.decode(os.pread(self.descriptor, self.header.order_bytes, _ORDER_AT))

    def release_pages(self) -> None:
        header = self.header
        if header.order_bytes + header.page_bytes + header.entry_bytes > _KEPT_BYTES:
            os.ftruncate(self.descriptor, _ENTRIES_AT)
            os.ftruncate(self.descriptor, _ORDER_AT)

    def append(self, end: End | None) -> None:
        """There is one entry for each job, in order. None stands for a schema mismatch."""
        header, entry = self.header, _encode(end) + b","
        at = _ENTRIES_AT + header.entry_bytes
        self._memory[at : at + len(entry)] = entry
        header.entry_bytes += len(entry)
        header.finished += 1

    def entries(self) -> list[End | None]:
        written = self._memory[_ENTRIES_AT : _ENTRIES_AT + self.header.entry_bytes]
        return _ENTRIES.decode(b"[%b]" % written[:-1])

    def running(self) -> int | None:
        """The index of the job that the process is in."""
        started = self.header.started  # read first, so that a stale value names no job
        return started - 1 if started > self.header.finished else None

    def fetch_page(self, request: PageRequest) -> ParentPage:
        """Ask the slot, and wait. The job's threads and forks take turns."""
        header = self.header
        with self._asking:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                header.request = _encode(request)
                header.requests += 1
                while header.answers != header.requests:
                    time.sleep(0.001)
                page = os.pread(self.descriptor, header.page_bytes, _ORDER_AT + header.order_bytes)
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
        return msgspec.json.decode(page, type=ParentPage)

    def open_request(self) -> PageRequest | None:
        # A thread that is stopped gives up its request, and the next must not get its page.
        self._open = self.header.requests
        if self.header.answers == self._open:
            return None
        return msgspec.json.decode(self.header.request, type=PageRequest)

    def answer(self, page: ParentPage) -> None:
        header = self.header
        at = _ORDER_AT + header.order_bytes
        header.page_bytes = os.pwrite(self.descriptor, _encode(page), at)
        header.answers = self._open

    def note_progress(self, fraction: float | None, note: str) -> None:
        header = self.header
        header.fraction = math.nan if fraction is None else fraction
        header.note = storable(note, NOTE_LENGTH).encode()
        header.progress_of = header.started

    def progress(self) -> tuple[float | None, str] | None:
        """The latest progress of the job that started last."""
        header = self.header
        if not header.started or header.progress_of != header.started:
            return None
        fraction = None if math.isnan(header.fraction) else header.fraction
        return fraction, header.note.decode(errors="ignore")
