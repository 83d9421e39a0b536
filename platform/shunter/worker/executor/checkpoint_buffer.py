"""The latest checkpoint, in memory that a job process shares with its slot.

Writing one costs no system call, and it can be read after the process is killed. Two places take
turns, so one is always whole, and a checksum tells which.
"""

import mmap
import struct
from zlib import crc32

from shunter import limits
from shunter.protocol.wire import Work

_HEAD = struct.Struct("qqqII")  # job, attempt, serial, length, checksum
_PLACE_BYTES = limits.RESULT_BYTES + 64 * limits.KIB
BYTES = 2 * _PLACE_BYTES


class CheckpointBuffer:
    def __init__(self, memory: mmap.mmap, at: int) -> None:
        self._memory = memory
        self._places = (at, at + _PLACE_BYTES)

    def write(self, work: Work, serial: int, data: bytes) -> None:
        at = self._places[serial & 1]
        self._memory[at + _HEAD.size : at + _HEAD.size + len(data)] = data
        head = work.job, work.attempt, serial, len(data), crc32(data, serial & 0xFFFFFFFF)
        _HEAD.pack_into(self._memory, at, *head)

    def read(self, work: Work, after: int) -> tuple[int, bytes] | None:
        """That attempt's latest serial and checkpoint, if it is past `after`."""
        found = []
        for at in self._places:
            job, attempt, serial, length, checksum = _HEAD.unpack_from(self._memory, at)
            if (job, attempt) == (work.job, work.attempt) and serial > after:
                data = self._memory[at + _HEAD.size : at + _HEAD.size + min(length, _PLACE_BYTES)]
                if crc32(data, serial & 0xFFFFFFFF) == checksum:
                    found.append((serial, data))
        return max(found, default=None)
