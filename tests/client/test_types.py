"""What mypy and pyright make of a user's code."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.protocol.options import OF_SHARING, OPTION_NAMES
from shunter.sdk.option_types import JobOptions, TypeOptions

USE = Path(__file__).parents[1] / "workloads" / "typed_use.py"
CHECKERS = {"mypy": ["--strict"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_refuses_exactly_the_mistakes(checker, tmp_path):
    shutil.copy(USE, tmp_path)
    checked = subprocess.run(
        [sys.executable, "-m", checker, *CHECKERS[checker], USE.name],
        cwd=tmp_path,
        env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # or it would ask PyPI for a newer one
        capture_output=True,
        text=True,
    )
    refused = set(map(int, re.findall(rf"{USE.name}:(\d+)[:\d]*(?: -)? error", checked.stdout)))
    lines = enumerate(USE.read_text("utf-8").splitlines(), 1)
    mistakes = {number for number, line in lines if line.endswith("# refused")}
    assert refused == mistakes, checked.stdout + checked.stderr


def test_every_option_has_a_type():
    assert JobOptions.__optional_keys__ == set(OPTION_NAMES)
    assert TypeOptions.__optional_keys__ >= set(OF_SHARING) - {"chunk"}
