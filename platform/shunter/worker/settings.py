"""What a worker was told to be, and what it announces once the machine has filled in the rest."""

import logging
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from shunter.limits import MIB
from shunter.protocol.wire import Hello, Resources
from shunter.worker import machine
from shunter.worker.executor import footprint
from shunter.worker.executor.processes import ForkServerHandle

log = logging.getLogger(__name__)

SLOTS_PER_CPU = 4  # jobs that mostly wait share a CPU
_WORKER_BYTES = 96 * MIB  # for its own process


@dataclass
class Settings:
    """What is None is taken from the machine."""

    modules: Sequence[str]
    groups: Sequence[str]
    name: str | None = None
    slots: int | None = None
    cpus: float | None = None
    memory: int | None = None
    resources: dict[str, int] = field(default_factory=dict)
    release: str = ""
    grace: float | None = None  # without one, a drain waits for as long as the jobs take

    @property
    def group(self) -> str:
        """Whose queue it listens to. Offers of its other groups come on its own queue."""
        return self.groups[0]


def describe(settings: Settings, fork_server: ForkServerHandle, devices: int) -> Hello:
    cpus = settings.cpus or machine.usable_cpus()
    memory = machine.Memory()
    if settings.memory and settings.memory > memory.total:
        log.warning(
            "--memory is more than the %s MiB that there are, so jobs may be stopped for want of "
            "memory. Lower it, or leave it out.",
            f"{memory.total // MIB:,}",
        )
    own = footprint.resident(fork_server.pid).now + _WORKER_BYTES
    named = settings.resources | {"gpu": devices}
    return Hello(
        name=settings.name or socket.gethostname(),
        host=socket.gethostname(),
        release=settings.release,
        other_groups=list(settings.groups[1:]),
        slots=settings.slots or max(SLOTS_PER_CPU, round(SLOTS_PER_CPU * cpus)),
        capacity=Resources(
            cpus,
            settings.memory or max(memory.total - 2 * memory.floor - own, memory.total // 4),
            {name: count for name, count in named.items() if count},
        ),
        types=fork_server.types,
    )
