import itertools
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from shunter_jobs.services.uploads import writing


@settings(derandomize=True, max_examples=300)
@given(st.text("'=+-@; \t1a."))
def test_escaping_can_be_undone(text):
    assert writing.unescape(writing.escape(text)) == text
    assert not writing.escape(text).lstrip().startswith(("=", "@"))


def test_no_part_of_a_cell_starts_a_formula_and_escapes_come_off_again():
    for letters in itertools.product("a1;\r\n '=+-@", repeat=4):
        text = "".join(letters)
        escaped = writing.escape(text)
        assert writing.unescape(escaped) == text
        for part in re.split("[;\r\n]", escaped):
            assert not re.match(r" *([=@]|[+-](?!1+$))", part), text
