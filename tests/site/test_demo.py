"""`shunter demo`, off a terminal, in a shell that is set up for some other installation."""

import re
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.harness import Running
from tests.harness.process import clean_environment


@pytest.fixture
def demo(tmp_path):
    """Whichever way it ends, it must leave no file and no process."""
    with tempfile.TemporaryDirectory() as scratch:
        elsewhere = {"SHUNTER_HOME": scratch, "SHUNTER_DATABASE_URL": "not an address"}
        process = Running(
            [sys.executable, "-m", "shunter", "demo"],
            env=clean_environment() | elsewhere | {"TMPDIR": scratch},
            log_file=tmp_path / "output",
            cwd=scratch,
        )
        try:
            process.wait_for(lambda: "Timing a few jobs" in process.log, 120)
            family = process.family()
            yield process
            assert psutil.wait_procs(family, timeout=10)[1] == []
            assert list(Path(scratch).iterdir()) == []
        finally:
            process.kill()


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_it_compares_three_policies_on_the_same_jobs(demo):
    assert demo.wait(280) == 0, demo.log
    [jobs] = re.findall(r"(\d+) jobs on \d CPU", demo.log)
    finished = re.findall(rf"^  (\w+) .* {jobs}/{jobs} ", demo.log, re.MULTILINE)
    assert finished == ["fifo", "priority", "smart"]
    [missed] = re.findall(r"Deadlines missed" + r" +(\d+) of 30" * 3, demo.log)
    assert int(missed[2]) < int(missed[0])
    assert "Try next" in demo.log
    assert "\x1b" not in demo.log


@pytest.mark.slow
def test_ctrl_c_ends_it_cleanly(demo):
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 130
    assert "Traceback" not in demo.log
