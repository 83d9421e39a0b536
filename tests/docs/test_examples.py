"""The manual's examples run as written, against a real installation.

A Python block that starts with `# name.py` is saved as that module, for a worker and for the other
examples. A page's other Python blocks run as one script, and so do its `sh` blocks.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.options import OPTION_NAMES
from tests.harness.process import PROJECT

PAGES = [
    "../README.md",
    "jobs.md",
    "cli.md",
    "api.md",
    "files.md",
    "pipelines.md",
    "uploads.md",
    "operating.md",
]
MODULE = re.compile(r"# (\w+)\.py\n")
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-e", "-o", "pipefail", "-c"]}


def text_of(page):
    return (PROJECT / "docs" / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


SCRIPTS = {
    (page, language): script
    for page in PAGES
    for language in RUNNERS
    if (script := "\n".join(each for each in blocks(page, language) if not MODULE.match(each)))
}


@pytest.fixture(scope="module")
def folder(shared_installation, tmp_path_factory):
    """Where the pages' modules are, with a worker that has loaded them."""
    folder = tmp_path_factory.mktemp("manual")
    modules = {
        named[1]: block
        for page in PAGES
        for block in blocks(page, "python")
        if (named := MODULE.match(block))
    }
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    worker = shared_installation.worker(*modules, env={"PYTHONPATH": folder})
    yield folder
    worker.stop()


@pytest.mark.parametrize(("page", "language"), SCRIPTS)
def test_the_examples_run(shared_installation, folder, page, language):
    script = SCRIPTS[page, language]
    if "curl" in script and not shutil.which("curl"):
        pytest.skip("These examples need curl.")
    finished = subprocess.run(
        [*RUNNERS[language], script],
        cwd=folder,
        env={
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "SHUNTER_HOME": str(folder),
            "SHUNTER_URL": shared_installation.url,
            "SHUNTER_TOKEN": shared_installation.token,
        },
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_every_option_is_in_the_manual():
    assert [name for name in OPTION_NAMES if f"`{name}`" not in text_of("jobs.md")] == []
