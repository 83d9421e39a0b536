"""What goes into the estimator and what comes out."""

import msgspec

KNOWN_AFTER = 3  # samples, from which a type's jobs may be packed and their ends counted on


class Declared(msgspec.Struct, frozen=True):
    """What a job's author says that it needs."""

    seconds: float | None = None
    memory: int | None = None
    cpus: float | None = None
    own_seconds: bool = False
    own_size: bool = False
    """The job's owner gave it, and so may have given anything."""


class Sample(msgspec.Struct):
    """What one attempt used."""

    size: float
    seconds: float
    memory: int | None
    """Peak bytes that the attempt added to its process tree, or None if it was not measured."""
    cpu_seconds: float | None
    declared: Declared
    complete: bool
    """False if the attempt was killed or stopped, so that time and memory are lower bounds."""
    cpu_wait: float = 0.0
    """Seconds spent runnable but waiting for a crowded CPU."""
    count: int = 1
    """The sample is the mean of this many packed jobs."""
    warm_memory: int = 0
    """Bytes that the process held afterwards, such as a cached model."""
    loaded_memory: int = 0
    """The part of the warm memory that this attempt added."""


class Estimate(msgspec.Struct, frozen=True):
    """What a job is expected to need. Order by the typical values and reserve by the upper."""

    seconds: float
    seconds_upper: float
    memory: int
    memory_upper: int
    cpus: float
    samples: int


class Summary(msgspec.Struct, frozen=True):
    """What has been learned about one type, for people to read."""

    type: str
    samples: int
    time_growth: str
    memory_growth: str
    typical_size: float
    estimate: Estimate
    """For a job of the typical size that declares what the latest one did."""
    median_error: float | None
    """Of recent predicted times, as a share of the actual time."""
    within_upper: float | None
    """The share of recent jobs that ended within their upper time."""
    memory_declared: int | None
    memory_used: int | None
    """The highest recent peak, with the warm memory."""
    recent: list[tuple[float, float]]
    """Predicted and actual seconds, oldest first."""
    warm_memory: int = 0
    """What a process holds between jobs. The estimate includes it."""
