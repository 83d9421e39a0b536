"""Imagined workers."""

from math import ceil

from shunter.errors import InvalidInput
from shunter.parsing.values import LARGEST_SIZE, parse_bytes, parse_number
from shunter.parsing.wording import quote
from shunter.protocol.options import check_group, parse_resources
from shunter.protocol.spec import DEFAULT_GROUP
from shunter.protocol.wire import Resources
from shunter_scheduler.model import WorkerSpec

MOST_WORKERS = 10_000
MOST_CPUS = 10_000_000
EXAMPLE = "count=2,cpus=8,memory=16GiB"


def machine(cpus: int, slots: int | None = None) -> WorkerSpec:
    """One worker with all the memory that jobs ask for, and by default a slot for each CPU."""
    capacity = Resources(cpus, LARGEST_SIZE)
    return WorkerSpec(
        id="main", name="main", group=DEFAULT_GROUP, slots=slots or cpus, capacity=capacity
    )


def parse_workers(text: str, name: str) -> list[WorkerSpec]:
    """From "count=2,cpus=8,slots=16,memory=16GiB,group=big,gpu=1". Only `cpus` is required."""
    pairs = [part.partition("=") for part in text.split(",")]
    said = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if "cpus" not in said or not all(said.values()):
        raise InvalidInput(f"{quote(text)} does not describe workers. Write it like {EXAMPLE}.")
    cpus = _positive("cpus", said.pop("cpus"), MOST_CPUS)
    count = ceil(_positive("count", said.pop("count", 1), MOST_WORKERS))
    slots = ceil(_positive("slots", said.pop("slots", cpus), MOST_CPUS))
    group = check_group(said.pop("group", DEFAULT_GROUP))
    memory = parse_bytes(said.pop("memory", LARGEST_SIZE))
    if unknown := sorted(said.keys() - {"gpu"}):
        raise InvalidInput(
            f"A worker has no {quote(unknown[0])}. Use count, cpus, slots, memory, group or gpu."
        )
    capacity = Resources(cpus, memory, parse_resources(said))
    return [
        WorkerSpec(
            id=f"{name}-{n}", name=f"{name}-{n}", group=group, slots=slots, capacity=capacity
        )
        for n in range(1, count + 1)
    ]


def _positive(name: str, value: object, most: int) -> float:
    number = parse_number(value)
    if not 0 < number <= most:
        raise InvalidInput(f"A worker's {name} must be above 0 and at most {most:,}.")
    return number
