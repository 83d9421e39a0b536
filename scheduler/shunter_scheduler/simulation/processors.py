"""A simulated worker's CPUs, and how fast each of its jobs runs on them."""

from itertools import tee
from math import floor, inf

from shunter.protocol.yielding import LEAST_SPEED, speeds
from shunter_scheduler.model import Run

# A crowded worker's speed is rounded down to these steps. Otherwise every start and end would
# begin a new stretch in the life of every job on it.
SPEED_STEPS = 256
ROUNDING = 1e-6


class Task:
    """A run, and the work that is left of it."""

    __slots__ = ("_left", "cpus", "end", "run", "speed", "speeds", "start")

    def __init__(self, run: Run, cpus: float, seconds: float, start: float) -> None:
        self.run = run
        self.cpus = min(cpus, run.worker.capacity.cpus)
        self.start = start
        self.end = inf
        self.speed = 0.0
        self.speeds: list[tuple[float, float]] = []
        self._left = seconds

    def change_speed(self, speed: float, now: float) -> None:
        if self.speeds:
            since = self.speeds[-1][0]
            self._left = max(self._left - (now - since) * self.speed, 0.0)
            if since == now:
                self.speeds.pop()
        self.speed, self.end = speed, now + self._left / speed
        self.speeds.append((now, speed))


class Processors:
    """Jobs that yield get the least speed, and in turn what the others leave.

    The others share the rest equally, as they do under an operating system.
    """

    def __init__(self, cpus: float) -> None:
        self.yielding: list[int] = []
        self._cpus = cpus
        self._tasks: dict[int, Task] = {}
        self._wanted = 0.0
        self._new: set[int] = set()
        # As of the last division:
        self._yielding: set[int] = set()
        self._yielding_wanted = 0.0
        self._favoured: dict[int, float] = {}  # the speeds of those above the least speed
        self._speed = 1.0

    def add(self, task: Task) -> None:
        self._tasks[task.run.id] = task
        self._wanted += task.cpus
        self._new.add(task.run.id)

    def remove(self, task: Task) -> None:
        del self._tasks[task.run.id]
        self._wanted -= task.cpus
        if task.run.id in self._yielding:
            self._yielding.remove(task.run.id)
            self._yielding_wanted -= task.cpus

    def divide(self, now: float) -> list[Task]:
        """Returns the tasks whose speeds have changed."""
        tasks, before = self._tasks, self._yielding
        yielding = self._yielding = tasks.keys() & self.yielding
        moved = before ^ yielding
        for run_id in moved:
            self._yielding_wanted += tasks[run_id].cpus * (1 if run_id in yielding else -1)
        free = self._cpus - LEAST_SPEED * self._yielding_wanted
        wanted = self._wanted - self._yielding_wanted
        speed = 1.0
        if wanted > free + ROUNDING:
            speed = max(floor(SPEED_STEPS * free / wanted), 1) / SPEED_STEPS
        favoured = self._hand_out(free - speed * wanted)
        moved |= self._new | favoured.keys() | self._favoured.keys()
        changed = []
        for run_id in list(tasks) if speed != self._speed else moved & tasks.keys():
            task = tasks[run_id]
            own = favoured.get(run_id, LEAST_SPEED) if run_id in yielding else speed
            if abs(own - task.speed) > ROUNDING:
                task.change_speed(own, now)
                changed.append(task)
        self._speed, self._favoured, self._new = speed, favoured, set()
        return changed

    def _hand_out(self, spare: float) -> dict[int, float]:
        tasks = self._tasks
        run_ids, again = tee(filter(tasks.__contains__, self.yielding))
        return dict(zip(run_ids, speeds(spare, (tasks[n].cpus for n in again)), strict=False))
