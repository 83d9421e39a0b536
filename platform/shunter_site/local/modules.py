"""Finds a bad job module before any server starts, without running users' code in this process."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from shunter.errors import InvalidInput

_MARK = "shunter imported "  # The modules may print lines of their own.


def through_django(names: Sequence[str]) -> list[str]:
    """The module to load in their place, which starts the project before it imports them."""
    os.environ["SHUNTER_MODULES"] = " ".join(names)
    return ["shunter_jobs.contrib.loading"]


def check_modules(names: Sequence[str]) -> list[Path]:
    """Import them on trial, and return the files of the user's own code that this took."""
    trial = subprocess.run(
        [sys.executable, "-P", "-m", __name__, *names],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if trial.returncode:
        last_line = trial.stderr.strip().rpartition("\n")[2]
        raise InvalidInput(last_line or f"Python crashed while importing {', '.join(names)}.")
    return list(map(Path, re.findall(f"{_MARK}(.*)", trial.stdout)))


if __name__ == "__main__":
    from shunter.sdk.loading import load_modules

    ours = set(sys.modules)
    try:
        load_modules(sys.argv[1:])
    except InvalidInput as error:
        sys.exit(str(error))
    installed = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    for name in sys.modules.keys() - ours:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith(installed):
            print(f"{_MARK}{file}")
