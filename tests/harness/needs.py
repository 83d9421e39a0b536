import os
import shutil

import pytest


def program(name):
    """Its path. Without it the test is skipped, except in CI."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return shutil.which(name, path=path) or give_up(f"Install {name} to run this test.")
