"""What running jobs say about waiting ones: who holds the slots, and which types overrun.

Lanes are weighed by published figures that move in steps. So all lanes of one user or type stay
comparable, and a start does not have them all weighed again.
"""

from collections import Counter, deque

from msgspec import Struct

User = str | int | None

SHARE_STEP = 0.25
EXTRA_TURNS = 2  # ended runs that still count as their users', beyond those not yet replaced
OVERRUN_STEP = 1.3
LEAST_OVERRUN = 0.01  # seconds; less is the time that messages take
MEMORY = 100  # turnovers over which run times are averaged


class _Running(Struct):
    """Sums over the running jobs of one type."""

    count: int = 0
    speed: float = 0.0
    offset: float = 0.0  # at any time, speed * time - offset is by how much they have overrun
    expected: float = 0.0  # their seconds
    ended: int = 0  # runs, since the type last had none running
    ended_before: int = 0  # what `ended` was at each start


class Activity:
    def __init__(self) -> None:
        self.shares: dict[User, float] = {}
        self.overruns: dict[str, float] = {}
        self.mean_seconds = 0.0  # of recent runs
        self.slowed_work = 0.0  # what remains of the runs that yield
        self._mean_square = 0.0
        self._held: Counter[User] = Counter()
        self._holders = 0
        self._released: deque[User] = deque()
        self._running: dict[str, _Running] = {}
        self._ends = 0

    def allocation(self, user: User) -> list[User]:
        """Count an offer, and return the users whose shares it may have moved."""
        self._held[user] += 1
        self._holders += 1
        touched = [user]
        # Two for one, so that the turns of a busier time fade.
        for _ in range(min(2, len(self._released) - EXTRA_TURNS)):
            touched.append(former := self._released.popleft())
            self._holders -= 1
            self._held[former] -= 1
            if not self._held[former]:
                del self._held[former]
        return list(dict.fromkeys([*touched, *self.shares]))

    def release(self, user: User) -> None:
        self._released.append(user)

    @property
    def side_by_side(self) -> int:
        """About how many runs there are at a time."""
        return max(self._holders - EXTRA_TURNS, 1)

    @property
    def holding_seconds(self) -> float:
        """The mean time of the run that one finds in a slot, where long runs are met more often."""
        return self._mean_square / self.mean_seconds if self.mean_seconds else 0.0

    def monopolises(self, user: User) -> bool:
        return self._held.get(user, 0) == self._holders > EXTRA_TURNS

    def publish_share(self, user: User) -> bool:
        """Returns whether it moved."""
        share = self._held.get(user, 0) / max(self._holders, EXTRA_TURNS + 1)
        if abs(share - self.shares.get(user, 0.0)) < SHARE_STEP:
            return False
        self.shares[user] = round(share / SHARE_STEP) * SHARE_STEP
        if not self.shares[user]:
            del self.shares[user]
        return True

    def start(self, type: str, expected: float, expected_end: float) -> int:
        """Returns a mark to give to `end`."""
        running = self._running.get(type) or self._running.setdefault(type, _Running())
        running.count += 1
        running.speed += 1
        running.offset += expected_end
        running.expected += expected
        running.ended_before += running.ended
        return running.ended

    def running(self, type: str, now: float) -> tuple[int, float]:
        """How many of the type run, and their mean age."""
        running = self._running.get(type)
        if running is None:
            return 0, 0.0
        return running.count, (
            running.speed * now - running.offset + running.expected
        ) / running.count

    def outlasted(self, type: str, now: float) -> float:
        """The mean age of the type's runs, if they are past their estimates. Otherwise zero."""
        running = self._running.get(type)
        return self.running(type, now)[1] if running and running.speed * now > running.offset else 0

    def change_speed(self, type: str, by: float, now: float) -> None:
        running = self._running[type]
        running.speed += by
        running.offset += by * now

    def end(
        self, type: str, expected: float, expected_end: float, mark: int, seconds: float
    ) -> None:
        """For a run at full speed. Its end is expected later by the time that it has yielded."""
        self._ends += 1
        counted = min(self._ends, MEMORY * self.side_by_side)
        self.mean_seconds += (seconds - self.mean_seconds) / counted
        self._mean_square += (seconds * seconds - self._mean_square) / counted
        running = self._running[type]
        running.count -= 1
        running.speed -= 1
        running.offset -= expected_end
        running.expected -= expected
        running.ended_before -= mark
        running.ended += 1
        if not running.count:
            del self._running[type]

    def publish_overrun(self, type: str, seconds: float, now: float) -> bool:
        """Returns whether it moved, for a type whose jobs are thought to take `seconds`.

        Long runs end last, so the estimator hears of them late. The overrun is the time that
        running jobs have taken beyond their estimates, for each job that has ended meanwhile.
        """
        overrun = 0.0
        if running := self._running.get(type):
            ended = running.ended - running.ended_before / running.count
            overrun = max(running.speed * now - running.offset, 0.0) / (1 + ended)
        new, old = seconds + overrun, seconds + self.overruns.get(type, 0.0)
        if overrun < LEAST_OVERRUN:
            return self.overruns.pop(type, None) is not None
        if max(new, old) <= OVERRUN_STEP * min(new, old):
            return False
        self.overruns[type] = overrun
        return True
