"""Shares between users, and the share of slot time that keeps old jobs from starving."""

from shunter_scheduler.model import Profile

OVERDUE_SHARE = 0.2
PATIENCE = 50  # times in a row that the oldest job may be passed, for each slot


class Usage:
    """Who has had the recent work. It fades with each start, so it has no time scale."""

    def __init__(self) -> None:
        self._used: dict[str | int | None, float] = {}
        self._total = 0.0
        self._scale = 1.0  # new work counts for ever more, which fades the old with no pass over it
        self.mean_seconds = 0.0  # of recent runs
        self._starts = 0

    def share(self, user: str | int | None) -> float:
        return self._used.get(user, 0.0) / self._total if self._total else 0.0

    def charge(self, profile: Profile, seconds: float, slots: int) -> None:
        self._starts += 1
        self.mean_seconds += (seconds - self.mean_seconds) / min(self._starts, 100 * slots)
        self._scale *= 1 + 0.25 / slots
        work = seconds * self._scale
        self._used[profile.user] = self._used.get(profile.user, 0.0) + work
        self._total += work
        if self._scale > 1e12:
            least = self._total * 1e-6
            self._used = {k: used / self._scale for k, used in self._used.items() if used > least}
            self._total /= self._scale
            self._scale = 1.0


class Arrears:
    """What a channel owes its oldest jobs, in seconds of work."""

    def __init__(self) -> None:
        self.passes = 0
        self.owed = 0.0

    def passed(self, work: float, slots: int) -> None:
        self.passes += 1
        if self.passes > PATIENCE * slots:
            self.owed = min(self.owed, 0.0) + work * OVERDUE_SHARE / (1 - OVERDUE_SHARE)

    def paid(self, work: float) -> None:
        self.owed -= work

    def caught_up(self) -> None:
        self.passes = 0
        self.owed = 0.0
