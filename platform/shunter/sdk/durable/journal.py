"""What a durable job has done so far, and where in its function it is now."""

import asyncio
import hashlib
import threading
import time
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NoReturn

import msgspec

from shunter import limits
from shunter.errors import Fail
from shunter.protocol.saving import ABANDONED, WAITS, Entry, Kind, Request, Response
from shunter.sdk.context import Running
from shunter.sdk.durable.outgoing import Outgoing
from shunter.sdk.file import File

_PARK_FROM = 10  # entries, below which a replay costs less than keeping a process for the job
_PARK_SECONDS = 2.0
_UNWINDING_SECONDS = 1.0  # for an exception to pass `finally` blocks that await
_MEND = "Nothing is lost: mend the code and retry the job, or retry it and start over."


class Suspended(asyncio.CancelledError):
    """Unwinds a job that has to wait. `except Exception` lets it through."""


@dataclass(slots=True)
class Branch:
    """The function itself, or a task in it. Each counts its own actions, so they may interleave."""

    journal: "Journal"
    path: str = ""
    count: int = 0
    forks: int = 0  # since the last action
    thread: int = field(default_factory=threading.get_ident)

    def fork(self) -> "Branch":
        self.forks += 1
        self.journal.go_past_failures(self.path)
        return Branch(self.journal, f"{self.path}{self.count}.{self.forks}.")


# Inside a step it is None.
branch: ContextVar[Branch | None] = ContextVar("shunter_branch")


class Journal:
    def __init__(self, attempt: Running) -> None:
        self.attempt = attempt
        self.entries: dict[str, Entry] = {}
        self.cursor = 0  # the last serial that it has read
        self.halted: BaseException | None = None  # raised by every further action
        self.parked = False
        self.outgoing = Outgoing()
        self._failed: list[Entry] = []  # steps that a retry runs again, unless the job goes on
        self._failed_at = self._retry_unwinds_until = 0.0
        self._actions = self._bytes = self._children = 0

    @property
    def suspended(self) -> bool:
        return isinstance(self.halted, Suspended)

    @property
    def is_ending(self) -> bool:
        """What is cancelled now is not cancelled by the job's own choice."""
        return bool(self.halted) or self.attempt.stopping

    @property
    def may_be_failing(self) -> bool:
        """A step has just raised, and it is too early to say that the job has caught it."""
        until = self._failed_at + _UNWINDING_SECONDS if self._failed else self._retry_unwinds_until
        return bool(until) and time.monotonic() < until

    def begin(self, kind: Kind, name: str, digest: str = "") -> Entry:
        """Give an action its key, and check it against what is stored there."""
        if self.parked:  # A task has woken by itself, between two attempts.
            self.replay()
        if self.is_ending:
            raise self.halted or Suspended
        asked, here = Entry("", kind, name[: limits.NAME_LENGTH], digest), self._here()
        if here is None:
            raise Fail(f"A step cannot hold {asked}. Move it out of the step, or use a child job.")
        here.count, here.forks = here.count + 1, 0
        asked.key = f"{here.path}{here.count}"
        self._actions += 1
        if self._actions > limits.STEPS:
            self._outgrow(f"{limits.STEPS:,} steps, submissions and waits")
        if len(asked.key) > limits.NAME_LENGTH:
            self.fail("The job's tasks are nested too deep. Submit the inner ones as children.")
        stored = self.entries.get(asked.key)
        if stored and (stored.kind, stored.name, stored.digest) != (kind, asked.name, digest):
            instead = "it with other arguments" if str(stored) == str(asked) else asked
            self.fail(
                f"At place {asked.key} the job has stored {stored}, "
                f"but now asks for {instead}. {_MEND}"
            )
        self.go_past_failures(here.path)
        return asked

    def in_step(self) -> bool:
        return branch.get(False) is None

    def finish(self, root: Branch) -> None:
        """The function has returned."""
        if left := self.entries.get(str(root.count + 1)):
            self.fail(f"At place {left.key} the job has stored {left}, but now returns. {_MEND}")

    def count_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > limits.STEPS_BYTES:
            self._outgrow(f"{limits.STEPS_BYTES // limits.MIB} MiB of steps' results")

    def count_children(self, count: int) -> None:
        self._children += count
        if self._children > limits.CHILDREN:
            self._outgrow(f"{limits.CHILDREN:,} children")

    def add(self, *entries: Entry) -> None:
        """They are stored with whatever is next."""
        for entry in entries:
            self.entries[entry.key] = entry
            self.outgoing.add(entry)

    def note_failure(self, entry: Entry) -> None:
        self._failed.append(entry)
        self._failed_at = time.monotonic()

    def note_retry(self) -> None:
        """A step's `Retry` is never stored, or every replay would raise it."""
        self._failed_at = time.monotonic()
        self._retry_unwinds_until = self._failed_at + _UNWINDING_SECONDS

    def abandon(self, key: str) -> None:
        """The job has cancelled this wait. It must neither keep an event nor win in a replay."""
        wait = self.entries[key]
        if wait.kind in WAITS and wait.error != ABANDONED and not self.is_ending:
            # A failure may be the cause, and is not stored unless the job goes on.
            note = self._failed.append if self._failed or self.may_be_failing else self.add
            note(Entry(key, wait.kind, wait.name, error=ABANDONED))

    def go_past_failures(self, path: str = "") -> None:
        """The job has caught what these steps raised, so a replay must raise the same."""
        if self._failed:
            self.add(*(each for each in self._failed if each.key.startswith(path)))
            self._failed = [each for each in self._failed if not each.key.startswith(path)]

    def call(self, request: Request) -> Future[Response]:
        assert self.attempt.host
        return self.attempt.host.call(self.attempt.work, request)

    def take(self, page: Response) -> None:
        if page.restarted:  # while it was parked
            self.replay()
        self.entries.update((entry.key, entry) for entry in page.entries)
        self.cursor = page.cursor

    def park(self) -> Future[bool] | None:
        """End the attempt, but keep the function's stack for a while, to spare a replay."""
        assert self.attempt.host
        if self._actions < _PARK_FROM or self.attempt.work.attempt == 1:
            return None
        seconds = _PARK_SECONDS + self._actions / 1_000
        return self.attempt.host.park(self.attempt, self.cursor, seconds)

    def replay(self) -> NoReturn:
        """Have the function run again from the top, at once."""
        self.cursor = -1
        raise self.halt(Suspended())

    def halt(self, error: BaseException) -> BaseException:
        self.halted = self.halted or error
        return self.halted

    def fail(self, message: str) -> NoReturn:
        """The job fails, even if it catches this."""
        raise self.halt(Fail(message)) from None

    def _outgrow(self, what: str) -> NoReturn:
        self.fail(
            f"The job is over the limit of {what}. "
            "Hand parts of its work to children, and put large data in a shunter.File."
        )

    def _here(self) -> Branch | None:
        here = branch.get(False)
        if here is None:
            return None
        if not isinstance(here, Branch) or here.thread != threading.get_ident():
            raise Fail(
                "Threads have no fixed order, so only a durable job's own may take steps, submit "
                "or wait. Use `async def` with asyncio.gather, or start the threads in a step."
            )
        if self.attempt.forked:
            raise Fail("A process that a durable job started cannot take steps, submit or wait.")
        return here


def digest_of(value: object) -> str:
    """What JSON cannot hold counts only by its type."""
    try:
        data = msgspec.json.encode(value, enc_hook=_stand_in, order="deterministic")
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
        return ""
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _stand_in(value: object) -> object:
    if isinstance(value, File):
        return value.name
    return vars(value) if hasattr(type(value), "model_fields") else type(value).__name__
