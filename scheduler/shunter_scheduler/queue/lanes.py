"""A lane holds jobs that are equal for scheduling, so that only its head needs a weight."""

from bisect import bisect_left, insort
from collections.abc import Callable
from enum import IntEnum
from math import inf
from operator import attrgetter
from typing import Any

from shunter_scheduler.fleet.needs import Need
from shunter_scheduler.model import Job, Profile

Order = Callable[[Job], Any]
ARRIVAL: Order = attrgetter("ready_at", "id")
DEADLINE: Order = attrgetter("deadline", "ready_at", "id")
_SIZE = attrgetter("size")


class Timing(IntEnum):
    PLAIN = 0
    DUE = 1  # has a deadline that the policy heeds
    LATE = 2


LaneKey = tuple[Profile, Timing, int | None]  # the last is a band of sizes, where size matters
Entry = tuple[int, float, float, int, "Lane"]  # channel, -weight, arrival, id: least goes first


class Lane:
    __slots__ = (
        "_gone", "_jobs", "age", "band", "count", "entry", "key", "largest", "need", "order",
        "profile", "reweigh_at", "shelf", "sizes_judged", "smallest", "timing", "work",
    )  # fmt: skip

    need: Need  # of its head
    entry: Entry

    def __init__(self, key: LaneKey) -> None:
        self.key = key
        self.profile, self.timing, self.band = key
        self.order = DEADLINE if self.timing is Timing.DUE else ARRIVAL
        self.count = 0
        self.smallest, self.largest = inf, -inf  # of the sizes that it has held
        self.sizes_judged: object = None  # the grounds on which they were found not to matter
        self._jobs: list[Job] = []
        self._gone = 0  # taken from the front but still in the list, which shrinks in big steps
        # How it is filed in the backlog just now.
        self.shelf: list[Entry] | None = None
        self.age: tuple[float, int, Lane] | None = None
        self.work = 0.0
        self.reweigh_at = inf

    def __lt__(self, other: "Lane") -> bool:
        return False  # heap entries that tie up to their lanes are interchangeable

    @property
    def channel(self) -> int:
        return self.entry[0]

    @property
    def weight(self) -> float:
        """Of its head, when it was last weighed."""
        return -self.entry[1]

    def at(self, place: int) -> Job:
        """The job with `place` others before it."""
        return self._jobs[-1 - place if self.profile.urgent else self._gone + place]

    def jobs(self) -> list[Job]:
        return self._jobs[self._gone :]

    def add(self, jobs: list[Job]) -> None:
        held, order = self._jobs, self.order
        self.count += len(jobs)
        self.smallest = min(self.smallest, min(map(_SIZE, jobs)))
        self.largest = max(self.largest, max(map(_SIZE, jobs)))
        jobs = sorted(jobs, key=order)
        if len(held) == self._gone or order(held[-1]) < order(jobs[0]):
            held += jobs
        elif len(jobs) <= self._gone and order(jobs[-1]) < order(held[self._gone]):
            held[self._gone - len(jobs) : self._gone] = jobs
            self._gone -= len(jobs)
        elif len(jobs) < 32:
            for job in jobs:
                insort(held, job, self._gone, key=order)
        else:
            merged: list[Job] = []
            start = self._gone
            for job in jobs:
                end = bisect_left(held, order(job), start, key=order)
                merged += held[start:end]
                merged.append(job)
                start = end
            self._jobs, self._gone = merged + held[start:], 0

    def take(self, count: int) -> list[Job]:
        count = min(count, self.count)
        self.count -= count
        if self.profile.urgent:
            taken = self._jobs[: -count - 1 : -1]
            del self._jobs[-count:]
            return taken
        taken = self._jobs[self._gone : self._gone + count]
        self._gone += count
        if self._gone * 8 > self.count:
            del self._jobs[: self._gone]
            self._gone = 0
        return taken

    def remove(self, jobs: list[Job]) -> list[Job]:
        """Take out these jobs, and return those that were not here."""
        if len(jobs) * 200 > self.count:
            absent = {job.id: job for job in jobs}
            self._jobs = [job for job in self.jobs() if absent.pop(job.id, None) is None]
            self._gone, self.count = 0, len(self._jobs)
            return list(absent.values())
        missing = []
        for job in jobs:
            place = bisect_left(self._jobs, self.order(job), self._gone, key=self.order)
            if place < len(self._jobs) and self._jobs[place].id == job.id:
                del self._jobs[place]
                self.count -= 1
            else:
                missing.append(job)
        return missing

    def before(self, rival: Job) -> int:
        """How many of its jobs go before `rival`, when only arrival counts."""
        older = bisect_left(self._jobs, ARRIVAL(rival), self._gone, key=ARRIVAL) - self._gone
        return self.count - older if self.profile.urgent else older
