"""How much each waiting job weighs. Within a channel the heaviest starts first."""

from collections.abc import Callable
from math import exp, inf, isfinite, isnan, pow, sqrt

from msgspec import Struct

from shunter.errors import InvalidInput
from shunter.parsing.units import format_duration

POLICY_SUMMARIES = {
    "smart": "priority over time, adjusted for deadlines and fair share",
    "fifo": "first in, first out",
    "priority": "the highest priority first",
    "spt": "the shortest job first",
    "edf": "the earliest deadline first",
    "ratio": "priority over time",
    "weighted": "priority over time plus time to deadline",
}
POLICIES = tuple(POLICY_SUMMARIES)

# Under `smart`: a weight above all ordinary ones, and below those of jobs pressed for time.
HEAVY = 1e20
PRESSED = 1e40
END_OF_TIME = 1e12  # beyond any deadline, so that an earlier one can weigh more
FAIRNESS = 4  # a user who holds every slot weighs a fifth
HURRY = 5  # the most that a nearing deadline adds to a priority
MARGIN = 0.1  # of the time allowed for a job, kept in hand for estimates that prove wrong
# A waiting job is weighed this far from its Gittins time towards its typical time. The index
# assumes that trying a job is free, but one that proves long keeps its slot.
COMMITMENT = 0.75


class Candidate(Struct, gc=False):
    """What a policy knows of a waiting job. Times are seconds."""

    type: str
    user: str | int | None
    priority: int
    seconds: float  # its typical time
    seconds_upper: float
    cpus: float
    memory: int
    waited: float
    time_left: float | None  # until its deadline; negative once that has passed
    user_share: float = 0.0  # its user's part of the slots in use, from 0 to 1
    overrun: float = 0.0  # by how much running jobs of its type suggest that `seconds` is too low
    lead: float = 0.0  # how long a job with a deadline may expect to queue, even at the front
    usual: float = 0.0  # the mean time of recent runs, of any type
    gittins_seconds: float | None = None  # where jobs can yield, the time that it is weighed by
    # Only of a job that has started, whose times are then those that remain.
    age: float = 0.0  # the work that it has had
    bearable: float = 0.0  # at half of this delay its weight has doubled, and climbs steeply


class Policy(Struct, frozen=True):
    name: str = "smart"
    w1: float = 1.0
    w2: float = 1.0
    w3: float = 1.0
    horizon: float = 86_400.0  # the time to deadline that `weighted` gives a job with none
    function: Callable[[Candidate], float] | None = None

    def __post_init__(self) -> None:
        if self.name == "custom" and self.function is None:
            raise InvalidInput("The custom policy needs a weight function.")
        if self.name not in (*POLICIES, "custom"):
            raise InvalidInput(f"There is no policy {self.name!r}. Use {', '.join(POLICIES)}.")
        if not all(isfinite(w) and w >= 0 for w in (self.w1, self.w2, self.w3, self.horizon)):
            raise InvalidInput("A policy's weights and horizon must be numbers, 0 or above.")

    @property
    def heeds_deadlines(self) -> bool:
        return self.name in ("smart", "edf", "weighted", "custom")


def weigh(policy: Policy, job: Candidate, now: float) -> tuple[float, float]:
    """The job's weight, and for how many seconds that stays close enough to true."""
    match policy.name:
        case "smart":
            return _smart(job, now)
        case "fifo":
            return 0.0, inf
        case "priority":
            return job.priority, inf
        case "spt":
            return -job.seconds, inf
        case "edf":
            # Rounded, so that equal deadlines tie whenever they were weighed.
            return -inf if job.time_left is None else -round(now + job.time_left, 4), inf
        case "ratio":
            return _divide(job.priority, job.seconds), inf
        case "weighted":
            return _weighted(policy, job)
    return _custom(policy, job)


def _divide(value: float, seconds: float) -> float:
    return value / seconds if seconds > 0 else inf


def _weighted(policy: Policy, job: Candidate) -> tuple[float, float]:
    left = policy.horizon if job.time_left is None else max(job.time_left, 0.0)
    divisor = policy.w2 * job.seconds + policy.w3 * left
    weight = _divide(policy.w1 * job.priority, divisor if job.seconds else 0.0)
    rising = job.time_left is not None and left > 0 and policy.w3 > 0
    return weight, min(left, 0.005 * divisor / policy.w3) if rising else inf


def _custom(policy: Policy, job: Candidate) -> tuple[float, float]:
    assert policy.function
    try:
        weight = float(policy.function(job))
    except (Exception, SystemExit):
        weight = -inf
    span = job.waited if job.time_left is None else min(job.waited, abs(job.time_left))
    return -inf if isnan(weight) else weight, 0.1 * max(span, 0.1 * job.seconds)


def _smart(job: Candidate, now: float) -> tuple[float, float]:
    seconds = planned_seconds(job)
    spare = _spare(job)
    if spare <= 0 < seconds:
        assert job.time_left is not None
        lasts = job.time_left - least_seconds(job.seconds, job.seconds_upper)
        return PRESSED * (1 - (now + job.time_left) / END_OF_TIME), lasts
    weight = _divide(job.priority + _hurry(job, spare), seconds)
    for _, factor in _factors(job):
        weight *= factor
    lasts = min(abs(spare), max(spare, job.usual) / 4)
    if job.age and job.time_left is not None:  # At full speed, its spare time does not shrink.
        lasts = max(lasts, MARGIN * (job.waited + job.time_left) / 4)
    if job.bearable:
        lasts = min(lasts, max(job.bearable / 2, job.waited) / 4)
    return weight, lasts


def _spare(job: Candidate) -> float:
    """How long it may wait before it is pressed for time. For ever, with no deadline to meet."""
    if job.time_left is None or job.time_left < least_seconds(job.seconds, job.seconds_upper):
        return inf
    return job.time_left - job.seconds - max(job.lead, MARGIN * (job.waited + job.time_left))


def _hurry(job: Candidate, spare: float) -> float:
    """Rising by degrees, a job passes its like in time, and much shorter jobs only if it must."""
    return HURRY * exp(-spare / job.usual) if spare > 0 < job.usual else 0.0


def planned_seconds(job: Candidate) -> float:
    """A job that cannot yield is weighed between typical and upper: run times have a long tail."""
    if job.gittins_seconds is None:
        return sqrt(job.seconds * job.seconds_upper) + job.overrun
    if job.age:
        return job.gittins_seconds
    return pow(job.gittins_seconds, 1 - COMMITMENT) * pow(job.seconds, COMMITMENT) + job.overrun


def least_seconds(typical: float, upper: float) -> float:
    """As far below the typical time as the upper is above it. A nearer deadline cannot be met."""
    return typical**2 / upper if upper else 0.0


def _factors(job: Candidate) -> list[tuple[str, float]]:
    factors = []
    if job.cpus > 1:
        factors.append(("Several CPUs", 1 / sqrt(job.cpus)))
    if job.user_share:
        factors.append(("Its user's share of the slots", 1 / (1 + FAIRNESS * job.user_share**2)))
    if job.bearable:
        factors.append(("Its delay", 1 + min(2 * (job.waited - job.age) / job.bearable, 100) ** 4))
    return factors


def itemise(policy: Policy, job: Candidate, now: float) -> list[tuple[str, str]]:
    """How the job's weight comes about, for people to read."""
    rows = [("Policy", f"{policy.name}: {POLICY_SUMMARIES[policy.name]}")]
    if policy.name in ("smart", "priority", "ratio", "weighted"):
        rows.append(("Priority", str(job.priority)))
    if policy.name in ("smart", "spt", "ratio", "weighted"):
        rows.append(("Expected time", format_duration(job.seconds)))
    if policy.heeds_deadlines:
        left = "no deadline" if job.time_left is None else format_duration(job.time_left)
        rows.append(("Time to deadline", left))
    weight = weigh(policy, job, now)[0]
    if policy.name == "smart" and HEAVY < weight < inf:
        return [*rows, ("Weight", "pressed for time: at the front, in the order of deadlines")]
    if policy.name == "smart":
        if hurry := round(_hurry(job, _spare(job)), 1):
            rows.append(("Its deadline is near", f"priority plus {hurry:g}"))
        rows.append(("Time with a margin", format_duration(planned_seconds(job))))
        rows += [(label, f"times {factor:.2g}") for label, factor in _factors(job)]
    if policy.name in ("smart", "ratio", "weighted"):
        rows.append(("Weight", f"{weight:.3g}"))
    return rows
