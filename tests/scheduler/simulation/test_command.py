import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from shunter.cli import main

MANUAL = (Path(__file__).parents[3] / "docs" / "simulating.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def shunter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trace.csv").write_text(example("csv"))
    return lambda line: CliRunner().invoke(main, shlex.split(line))


def test_the_manuals_commands_compare_policies_and_write_a_schedule_and_a_chart(shunter):
    lines = example("sh").splitlines()
    results = [shunter(line.removeprefix("shunter ")) for line in lines]
    assert [result.exit_code for result in results] == [0, 0, 0, 0]
    assert results[0].stdout.split()[:4] == ["Measure", "fifo", "priority", "smart"]
    assert Path("schedule.csv").read_text().splitlines() == [
        "id,start,end,worker",
        "check,0,120,main",
        "report,120,720,main",
        "reindex,720,7920,main",
    ]
    assert len(ElementTree.parse("waiting.svg").findall("{*}polyline")) == 2
    assert Path("intervals.csv").read_text().splitlines()[:2] == [
        "id,start,end,cpus",
        "check,0,120,1",
    ]


def test_more_workers_shorten_the_wait(shunter):
    def mean_wait(fleet):
        (fifo,) = json.loads(shunter(f"simulate trace.csv --policy fifo --json {fleet}").stdout)
        return fifo["mean_wait"]

    assert mean_wait("--cpus 1") == (7200 + 7800) / 3
    assert mean_wait("--cpus 1 --worker count=2,cpus=1,memory=16GiB") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give either a TRACE"),
        ("trace.csv", "--cpus or --worker"),
        ("missing.csv --cpus 1", "cannot be read"),
        ("trace.csv --worker memory=1GiB", "Write it like"),
        ("trace.csv --worker cpus=2,ram=4", "no 'ram'"),
        ("trace.csv --cpus 1 --weights 1 nan 1", "weights"),
        ("trace.csv --cpus 1 --policy fifo --policy edf --output s.csv", "one --policy"),
        ("trace.csv --cpus 1 --output trace.csv", "the trace itself"),
    ],
)
def test_a_wrong_call_is_told_the_cause(shunter, arguments, message):
    result = shunter(f"simulate {arguments}")
    assert result.exit_code == 2
    assert message in result.stderr
