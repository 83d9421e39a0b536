"""The spread of a job's possible run times, and what its age says about the time that remains."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf

from shunter_scheduler.estimates.timing import TYPICAL_SHARE, WEIGHTS

# Any job may be far shorter or longer than those seen so far: (multiple of typical, weight).
SURPRISES = [(2.0**step, 0.05 * 0.7 ** abs(step)) for step in range(-4, 17) if step]
AGE_MARGIN = 0.2  # of its age, so that no job ever seems certain to end this instant


class Spread:
    """Made from recent run times, newest first.

    Long runs end last, so those times lean short. Each of the `running` jobs, which have lasted
    `lasted` so far, therefore counts as one more run that took longer (as Kaplan and Meier do).
    """

    __slots__ = ("_beyond", "_times", "_weights")

    def __init__(
        self, typical: float, recent: Sequence[float], running: int = 0, lasted: float = 0.0
    ) -> None:
        points = [(typical * multiple, weight) for multiple, weight in SURPRISES]
        points += zip(recent, WEIGHTS, strict=False)
        points.sort()
        self._times, weights = zip(*points, strict=True)
        self._weights: list[float] = list(weights)
        if running and (longer := weights[(first := bisect_right(self._times, lasted)) :]):
            factor = 1 + running / sum(longer)
            self._weights[first:] = [weight * factor for weight in longer]
        self._beyond = list(accumulate(reversed(self._weights)))[::-1]  # of each point and later

    def remaining(self, age: float) -> tuple[float, float]:
        """The Gittins time and the typical time that remain to a job that has run for `age`.

        The Gittins time is the CPU time that buys one finished job, if the job is run only for as
        long as that rate is best. Serving the least first gives the lowest mean delay there is.
        """
        times, weights, beyond = self._times, self._weights, self._beyond
        first = bisect_right(times, age)
        if first == len(times):
            return age, age
        whole, best, typical = beyond[first], inf, None
        ended = spent = 0.0
        for place in range(first, len(times)):
            run = times[place] - age
            cost = spent + beyond[place] * run
            if typical is not None and cost >= best * whole:
                break
            ended += weights[place]
            spent += weights[place] * run
            best = min(best, cost / ended)
            if typical is None and ended >= TYPICAL_SHARE * whole:
                typical = run
        return best + AGE_MARGIN * age, typical or 0.0
