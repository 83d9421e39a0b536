"""Jobs as they end, for `for` and `async for`."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, Self, TypeVar

from shunter.client import waiting
from shunter.client.backend import Backend
from shunter.client.records import Record
from shunter.client.waiting import Waiter, blocking, finish, on_loop
from shunter.protocol.states import FINAL

H = TypeVar("H")

_LISTED_AT_ONCE = 1_000


class Completion(Generic[H]):
    """Those that had already ended come first, in the order of `members`.

    What `grows` is listed again whenever all its known members have ended.
    """

    def __init__(
        self,
        home: Backend,
        members: Callable[[], Iterator[Record]],
        handle: Callable[[Record], H],
        timeout: float | None,
        *,
        grows: bool = False,
    ) -> None:
        self._home = home
        self._members, self._grows = members, grows
        self._known: set[int] = set()  # only of what grows
        self._has_grown = True
        self._unlisted: Iterator[Record] | None = None
        self._handle = handle
        self._deadline = waiting.deadline_in(timeout)
        self._pace = waiting.Pace()
        self._unfinished: dict[int, None] = {}
        self._ready: deque[Record] = deque()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> H:
        if not finish(self._fill(blocking)):
            raise StopIteration
        return self._handle(self._ready.popleft())

    async def __anext__(self) -> H:
        if not await self._fill(on_loop):
            raise StopAsyncIteration
        return self._handle(self._ready.popleft())

    async def _fill(self, waiter: Waiter) -> bool:
        """False when none is left."""
        while not self._ready and (self._unlisted or (self._has_grown and not self._unfinished)):
            if not self._unlisted:
                self._unlisted, self._has_grown = self._new_members(), False
            await waiter.call(self._home, self._list_more)
        while self._unfinished and not self._ready:
            await waiter.pause(self._pace.pause(self._deadline))
            is_late = time.monotonic() >= self._deadline
            await self._pace.look(waiter.call(self._home, self._look), self._deadline)
            if is_late and not self._ready:
                raise TimeoutError(f"{len(self._unfinished):,} of the jobs have not ended.")
        return bool(self._ready)

    def _new_members(self) -> Iterator[Record]:
        for record in self._members():
            if record["id"] not in self._known:
                if self._grows:
                    self._known.add(record["id"])
                    self._has_grown = True
                yield record

    def _list_more(self) -> None:
        records = list(islice(self._unlisted or (), _LISTED_AT_ONCE))
        self._ready += (each for each in records if each["state"] in FINAL)
        self._unfinished |= {each["id"]: None for each in records if each["state"] not in FINAL}
        if len(records) < _LISTED_AT_ONCE:
            self._unlisted = None
            if self._unfinished:  # It refuses a wait that could never end.
                self._home.wait(next(iter(self._unfinished)), 0)

    def _look(self) -> None:
        for job_id, record in waiting.outcomes(self._home, list(self._unfinished)).items():
            self._ready.append(record or self._home.job(job_id))  # which says that it is gone
            del self._unfinished[job_id]
            self._pace.news_at = time.monotonic()
