"""What particular libraries need in a job process. None of them is imported here."""

import os
import random
import sys

import threadpoolctl

from shunter.worker.executor.own_code import OwnCode

_THREAD_VARIABLES = (
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_GENERATORS = {"random": ("Random",), "numpy.random": ("Generator", "RandomState")}
_UNUSED = 624  # the position in a Mersenne Twister that has just been given a seed


def limit_threads(most: int) -> None:
    """Libraries that are loaded later read the variables. Those loaded already are told."""
    most = min(most, os.cpu_count() or most)
    for name in _THREAD_VARIABLES:
        if not (given := os.environ.get(name, "")).isdigit() or not 0 < int(given) < most:
            os.environ[name] = str(most)
    for pool in threadpoolctl.ThreadpoolController().lib_controllers:
        pool.set_num_threads(min(most, pool.num_threads or most))
    if torch := sys.modules.get("torch"):  # Its MKL is linked in, where threadpoolctl cannot see.
        torch.set_num_threads(min(most, torch.get_num_threads()))


def cuda_is_poisoned() -> bool:
    """Whether PyTorch refuses CUDA in this fork, because its parent had used it."""
    cuda = sys.modules.get("torch.cuda")
    return bool(getattr(cuda, "_is_in_bad_fork", bool)())


def holds_random_generator(own_code: OwnCode) -> bool:
    """Every fork would draw the same numbers from one that a module keeps in a global."""
    kinds = tuple(
        getattr(sys.modules[module], name)
        for module, names in _GENERATORS.items()
        if module in sys.modules
        for name in names
    )
    return any(
        issubclass(type(value), kinds) and type(value) is not random.SystemRandom
        for module in list(sys.modules.values())
        if type(module) is type(sys) and own_code.has(vars(module))
        for value in vars(module).values()
    )


class Seeds:
    """A script's global generators start from the seed that its imports gave, or else a new one.

    In a fork, Python's would lose that seed, and NumPy's and PyTorch's would get no new one.
    """

    def __init__(self) -> None:
        self._before = self._imported = random.getstate()

    def note_imports(self) -> None:
        self._imported = random.getstate()

    def apply(self) -> None:
        if self._imported != self._before and self._imported[1][-1] == _UNUSED:
            random.setstate(self._imported)
        numpy = sys.modules.get("numpy.random")
        if numpy and numpy.get_state(legacy=False)["state"].get("pos") != _UNUSED:
            numpy.seed()
        if (torch := sys.modules.get("torch")) and torch.initial_seed() >= 2**32:
            torch.default_generator.seed()
