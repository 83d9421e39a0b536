"""Telling users how to install an optional part."""

import shlex
import sys


def install_command(extra: str) -> str:
    """It names this Python, where pip keeps the Shunter that it finds, however that came there."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"shunter[{extra}]"])
