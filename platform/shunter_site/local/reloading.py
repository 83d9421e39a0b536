"""Gives `shunter up` a new worker when the jobs' code changes."""

import logging
import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import NoReturn

from shunter_site.local.modules import Trial, try_modules
from shunter_site.local.parts import WorkerPart

_PAUSE = 0.25

Versions = dict[Path, tuple[int, int]]

logger = logging.getLogger(__name__)


class Reloader:
    """Create it before the worker starts, so that no edit falls between the two."""

    def __init__(self, modules: Sequence[str], trial: Trial) -> None:
        self._modules = modules
        self._folders = trial.folders
        self._seen = _versions(self._folders)

    def run(self, worker: WorkerPart) -> NoReturn:
        while True:
            changed = self._next_edit()
            for source in changed:
                # Python would trust it after an edit of the same size within the same second.
                with suppress(OSError):
                    Path(cache_from_source(str(source))).unlink()
            trial = try_modules(self._modules)
            self._seen = _versions(trial.folders - self._folders) | self._seen
            self._folders |= trial.folders
            if trial.error:
                logger.error("%s\nThe worker keeps the old code until that is mended.", trial.error)
            else:
                logger.info("%s has changed. Restarting the worker.", min(changed))
                worker.launch()

    def _next_edit(self) -> set[Path]:
        """Once the files are at rest: editors and `git checkout` write in several steps."""
        changed: set[Path] = set()
        while True:
            started, before, self._seen = time.monotonic(), self._seen, _versions(self._folders)
            if more := {source for source, _ in before.items() ^ self._seen.items()}:
                changed |= more
            elif changed:
                return changed
            time.sleep(max(_PAUSE, 20 * (time.monotonic() - started)))


def wait_for_ctrl_c(reloader: Reloader | None, worker: WorkerPart | None) -> NoReturn:
    if reloader and worker:
        reloader.run(worker)
    while True:
        signal.pause()


def _versions(folders: Iterable[Path]) -> Versions:
    """Of all the Python files there and in packages below, since a job may import more later."""
    found: Versions = {}
    unread, known = list(folders), set(folders)
    for folder in unread:
        with suppress(OSError):
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    if entry.name.endswith(".py") and entry.name[0] != ".":
                        found[Path(entry)] = entry.stat().st_mtime_ns, entry.stat().st_size
                    elif _is_package(entry) and Path(entry) not in known:
                        known.add(Path(entry))
                        unread.append(Path(entry))
    return found


def _is_package(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and Path(entry, "__init__.py").exists()
