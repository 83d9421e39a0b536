import re

from shunter.states import MOVES
from tests.harness.process import PROJECT


def test_the_state_diagram_shows_the_legal_moves():
    page = (PROJECT / "docs" / "architecture.md").read_text(encoding="utf-8")
    legal = [(source, target) for source, targets in MOVES.items() for target in targets]
    assert re.findall(r"(\w+) --> (\w+)", page) == legal
