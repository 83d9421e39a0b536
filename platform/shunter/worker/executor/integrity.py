"""Notices that a job has left its process unusable for the next one."""

import os
import resource
import sys
from collections.abc import Iterable

_LIMITS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
)


class Integrity:
    """Remembers the descriptors and limits that the process's jobs start with."""

    def __init__(self, descriptors: Iterable[int]) -> None:
        self._files = {each: os.fstat(each) for each in descriptors}
        self._limits = _limits()
        self._most_descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**64, 2**30)

    def owns(self, descriptor: int) -> bool:
        """False once a job has closed it, whatever has been given its number since."""
        try:
            return os.path.samestat(os.fstat(descriptor), self._files[descriptor])
        except OSError:
            return False

    def holds(self) -> bool:
        """Raises `OSError` if there is no descriptor left."""
        if not all(map(self.owns, self._files)):
            return False
        if any(now < then for now, then in zip(_limits(), self._limits, strict=True)):
            return False
        # Descriptors that jobs leak must not run out under a later job.
        os.close(lowest_free := os.dup(1))
        return lowest_free < self._most_descriptors / 2


def _limits() -> list[int]:
    # No limit shows as -1.
    return [sys.getrecursionlimit(), *(resource.getrlimit(each)[0] % 2**64 for each in _LIMITS)]
