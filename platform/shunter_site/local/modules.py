"""Finds a bad job module before any server starts, without running users' code in this process."""

import os
import subprocess
import sys
from collections.abc import Sequence

from shunter.errors import InvalidInput


def through_django(names: Sequence[str]) -> list[str]:
    """The module to load in their place, which starts the project before it imports them."""
    os.environ["SHUNTER_MODULES"] = " ".join(names)
    return ["shunter_jobs.adoption.loading"]


def check_modules(names: Sequence[str]) -> None:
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


if __name__ == "__main__":
    from shunter.definition import load_modules

    try:
        load_modules(sys.argv[1:])
    except InvalidInput as error:
        sys.exit(str(error))
