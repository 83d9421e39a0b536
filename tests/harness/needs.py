"""What some tests need beyond the test extra. Without it they are skipped, except in CI."""

import os
import shutil
from importlib.util import find_spec

import pytest


def program(name):
    """Its path."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    return shutil.which(name, path=path) or _give_up(name)


def package(name, requirements):
    return find_spec(name) or _give_up(f"the packages in {requirements}")


def _give_up(what):
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"Install {what} to run this test.")
