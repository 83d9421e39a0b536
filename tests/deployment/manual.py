"""The commands of docs/deploying.md, so that what is tested is what is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from shunter_site.local.programs import find_postgres
from tests.harness.process import PROJECT

PAGE = (PROJECT / "docs" / "deploying.md").read_text(encoding="utf-8")


def block(heading):
    """The first block of code under a heading."""
    return re.search(rf"^#+ {heading}\n.*?^```\w*\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


def follow(heading, installation, folder):
    programs = [find_postgres(), Path(sys.executable).parent, os.environ["PATH"]]
    env = installation.env | {"PATH": os.pathsep.join(map(str, programs))}
    subprocess.run(["sh", "-ec", block(heading)], env=env, cwd=folder, check=True)
