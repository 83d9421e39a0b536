"""Finds a worker's GPUs and reads their load, through NVML where there is one."""

import os
from contextlib import suppress
from functools import cache

import pynvml

from shunter.errors import InvalidInput
from shunter.sdk.context import Gpu


@cache
def _installed() -> int:
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return 0


def find(count: int | None) -> list[Gpu]:
    """The first `count` devices that this process may use, or all of them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(range(_installed() if count is None else count))
    names = [name.strip() for name in listed.split(",")]
    visible: list[Gpu] = [
        int(name) if name.isdecimal() else name
        for name in names
        if name.isdecimal() or name.startswith(("GPU-", "MIG-"))
    ]
    if count is not None and count > len(visible):
        raise InvalidInput(
            f"--resource gpu={count} is more than the {len(visible)} that CUDA_VISIBLE_DEVICES "
            "lists. Lower it, or list more devices."
        )
    return visible[:count]


def load(gpus: list[Gpu]) -> float | None:
    """From 0 to 1, over those devices that report it."""
    percentages = []
    for gpu in gpus if gpus and _installed() else ():
        with suppress(pynvml.NVMLError):
            if isinstance(gpu, int):
                handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
            else:
                handle = pynvml.nvmlDeviceGetHandleByUUID(gpu)
            percentages.append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    return sum(percentages) / len(percentages) / 100 if percentages else None
