"""Python's garbage collector, in a process that keeps track of thousands of jobs."""

import gc

_ALLOCATIONS = 10_000  # between two collections of the youngest objects


def collect_less_often() -> None:
    """What it holds for a waiting job survives, so Python's usual pace only wastes time."""
    if 0 < gc.get_threshold()[0] < _ALLOCATIONS:
        gc.set_threshold(_ALLOCATIONS)
