"""Finds a worker's GPUs and reads their load, through NVML where there is one."""

import logging
import os
from contextlib import suppress
from functools import cache

import pynvml

from shunter.errors import InvalidInput
from shunter.sdk.context import Gpu

log = logging.getLogger(__name__)

_VARIABLE = "CUDA_VISIBLE_DEVICES"


@cache
def _installed() -> list[str] | None:
    """The UUID of each device, by index. None if there is no NVIDIA driver to ask."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    except pynvml.NVMLError:
        return None


def find(count: int | None) -> list[Gpu]:
    """The first `count` devices that this process may use, or all of them.

    With a count of 0 it hides them all from the processes that this one starts.
    """
    if count == 0:
        os.environ[_VARIABLE] = ""
        return []
    listed, installed = os.environ.get(_VARIABLE), _installed()
    if installed is None and count is None:
        installed = []  # without a driver, only `--resource gpu=N` vouches for devices
    if listed is None:
        visible: list[Gpu] = list(range((count or 0) if installed is None else len(installed)))
    else:
        visible = _visible(listed, installed)
    if count is not None and count > len(visible):
        where = "this machine has" if listed is None else f"{_VARIABLE} makes visible"
        raise InvalidInput(
            f"--resource gpu={count} is more than the {len(visible)} that {where}. Lower it."
        )
    return visible[:count]


def _visible(listed: str, installed: list[str] | None) -> list[Gpu]:
    """As for CUDA, the list ends before the first entry that names no device."""
    found: dict[Gpu, Gpu] = {}
    for name in filter(None, map(str.strip, listed.split(","))):
        gpu = int(name) if name.isdecimal() and len(name) < 10 else name
        if (identity := _identify(gpu, installed)) is None:
            if name != "-1":  # the usual way to say "no more"
                log.warning(
                    "%s lists %r, which is no GPU of this machine, so the worker takes only the "
                    "%d before it.",
                    _VARIABLE,
                    name,
                    len(found),
                )
            break
        found.setdefault(identity, gpu)
    return list(found.values())


def _identify(gpu: Gpu, installed: list[str] | None) -> Gpu | None:
    """What tells this device from others, or None if there is no such device."""
    if installed is None:
        return gpu if isinstance(gpu, int) or gpu.startswith(("GPU-", "MIG-")) else None
    if isinstance(gpu, int):
        return installed[gpu] if gpu < len(installed) else None
    if gpu.startswith("MIG-") and installed:  # a slice of a device
        with suppress(pynvml.NVMLError):
            return str(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByUUID(gpu)))
    matching = [uuid for uuid in installed if uuid.startswith(gpu)]  # a UUID may be shortened
    return matching[0] if len(matching) == 1 and gpu.startswith("GPU-") else None


def load(gpus: list[Gpu]) -> float | None:
    """From 0 to 1, over those devices that report it."""
    percentages = []
    for gpu in gpus if gpus and _installed() else ():
        with suppress(pynvml.NVMLError):
            if isinstance(gpu, int):
                handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
            else:
                handle = pynvml.nvmlDeviceGetHandleByUUID(_identify(gpu, _installed()) or gpu)
            percentages.append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    return sum(percentages) / len(percentages) / 100 if percentages else None
