"""Finds a bad job module before any server starts, without running users' code in this process."""

import re
import subprocess
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import shunter
import shunter_jobs
from shunter.errors import InvalidInput

_MARK = "shunter imported "  # The modules may print lines of their own.


class Trial(NamedTuple):
    folders: set[Path]  # of the user's own code that the imports reached
    error: str


def try_modules(names: Sequence[str]) -> Trial:
    trial = subprocess.run(
        [sys.executable, "-P", "-m", __name__, *names],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    folders = set(map(Path, re.findall(f"{_MARK}(.*)", trial.stdout)))
    if not trial.returncode:
        return Trial(folders, "")
    last_line = trial.stderr.strip().rpartition("\n")[2]
    return Trial(folders, last_line or f"Python crashed while importing {', '.join(names)}.")


def _main(names: Sequence[str]) -> None:
    from shunter.sdk.loading import load_modules

    ours, files = set(sys.modules), []
    try:
        load_modules(names)
    except InvalidInput as error:
        # The modules that failed are not in `sys.modules`.
        cause = error.__cause__ or error
        files = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        files += [cause.filename or ""] if isinstance(cause, SyntaxError) else []
        sys.exit(str(error))
    finally:
        for name in sys.modules.keys() - ours:
            files.append(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        own = [Path(each.__file__ or "").parent for each in (shunter, shunter_jobs)]
        installed = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", *(f"{each}/" for each in own))
        for file in set(map(str, files)):
            if file.endswith(".py") and not file.startswith(installed):
                print(f"{_MARK}{Path(file).absolute().parent}")


if __name__ == "__main__":
    _main(sys.argv[1:])
