"""The manual's examples run as written, against a real installation.

A Python block that starts with `# name.py` is saved as that module, for a worker and for the other
examples. A page's other Python blocks run as one script, and so do its `sh` blocks.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import PAGES, PROJECT, RUNNERS, blocks, fenced
from tests.harness import needs

# Pages whose examples need more than a site and a worker, and the tests that give them that.
ELSEWHERE = {
    "celery-in-steps.md": "contrib/test_in_steps.py",
    "celery-without-django.md": "contrib/test_without_django.py",
    "celery.md": "contrib/test_project.py",
    "deploying.md": "deployment/manual.py",
    "django.md": "contrib/test_project.py",
    "examples.md": "examples/test_manual.py",
    "scheduling.md": "scheduler/test_manual.py",
    "simulating.md": "scheduler/simulation/test_command.py",
    "testing.md": "client/test_testing.py",
    "upgrading.md": "deployment/manual.py",
}
# `console` is for commands that no test can run as written. `test_reference.py` checks their flags.
NOT_SCRIPTS = {"", "console", "csv", "diff", "ini", "json", "mermaid", "text", "yaml"}
MODULE = re.compile(r"# (\w+)\.py\n")

HERE = [page for page in PAGES if page not in ELSEWHERE]
SCRIPTS = {
    (page, language): script
    for page in HERE
    for language in RUNNERS
    if (script := "\n".join(each for each in blocks(page, language) if not MODULE.match(each)))
}


@pytest.fixture(scope="module")
def folder(shared_installation, tmp_path_factory):
    """Where the pages' modules are, with a worker that has loaded them."""
    folder = tmp_path_factory.mktemp("manual")
    modules = {
        named[1]: block
        for page in HERE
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
    if "curl" in script:
        needs.program("curl")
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


@pytest.mark.parametrize(("page", "test"), ELSEWHERE.items())
def test_a_page_that_is_left_to_another_test_is_read_by_it(page, test):
    assert page in PAGES
    assert f'"{page}"' in (PROJECT / "tests" / test).read_text(encoding="utf-8")


def test_no_example_escapes_under_another_name_for_its_language():
    languages = {language for page in PAGES for language, _ in fenced(page)}
    assert languages - NOT_SCRIPTS == RUNNERS.keys()
