"""One attempt's log: its beginning goes out as it is written, and of a long one the end is kept."""

import codecs

from shunter import limits
from shunter.protocol.wire import Output, Work

_NOTICES_BYTES = 256
TAIL_BYTES = limits.LOG_BYTES // 4
HEAD_BYTES = limits.LOG_BYTES - TAIL_BYTES - _NOTICES_BYTES
_CUT = (
    f"\n[The log is cut here to fit its limit of {limits.LOG_BYTES // limits.MIB} MiB. "
    "Its end follows when the attempt is over.]\n"
)


class AttemptLog:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unsent: list[str] = []
        self._position = 0
        self._room = HEAD_BYTES
        self._overflow = 0
        self._tail = bytearray()

    def write(self, data: bytes, *, final: bool = False) -> None:
        # Sizes count after cleaning, which can treble them.
        text = self._decoder.decode(data, final).replace("\0", "\N{REPLACEMENT CHARACTER}")
        clean = text.encode()
        if not self._overflow:
            head = clean[: self._room].decode(errors="ignore")
            kept = len(head.encode())
            self._room -= kept
            clean = clean[kept:]
            self._unsent += [head, _CUT] if clean else [head]
        self._overflow += len(clean)
        self._tail += clean
        del self._tail[:-TAIL_BYTES]

    def take(self) -> list[Output]:
        """What was written since the last call."""
        text, self._unsent = "".join(self._unsent), []
        piece = Output(self._work.job, self._work.attempt, self._position, text)
        self._position += len(text)
        return [piece] if text else []

    def close(self) -> list[Output]:
        self.write(b"", final=True)
        if left_out := self._overflow - len(self._tail):
            self._unsent.append(f"[{left_out:,} bytes are left out.]\n")
        self._unsent.append(self._tail.decode(errors="ignore"))
        return self.take()
