import re

from shunter.protocol.states import MOVES
from tests.docs.manual import text_of


def test_the_state_diagram_shows_the_legal_moves():
    page = text_of("architecture.md")
    legal = [(source, target) for source, targets in MOVES.items() for target in targets]
    assert re.findall(r"(\w+) --> (\w+)", page) == legal
