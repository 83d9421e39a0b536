import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter import limits
from shunter.protocol.wire import Work
from shunter.worker.executor.output import AttemptLog


def pieces_of(chunks):
    log, pieces = AttemptLog(Work(1, 1, b"{}")), []
    for chunk in chunks:
        log.write(chunk)
        pieces += log.take()
    return pieces + log.close()


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(min_codepoint=1, codec="utf-8")), st.integers(1, 5))
def test_text_survives_being_read_in_any_pieces(text, size):
    data = text.encode()
    pieces = pieces_of(data[at : at + size] for at in range(0, len(data), size))
    assert "".join(piece.text for piece in pieces) == text
    starts = itertools.accumulate((len(piece.text) for piece in pieces), initial=0)
    assert [piece.position for piece in pieces] == list(starts)[:-1]


@pytest.mark.parametrize("unit", [b"x", b"\0", b"\xff", "€".encode()])
def test_a_long_log_fits_the_limit_whatever_its_bytes(unit):
    text = "".join(piece.text for piece in pieces_of([b"first", *[unit * 65536] * 40, b"last"]))
    assert 0.99 * limits.LOG_BYTES < len(text.encode()) <= limits.LOG_BYTES
    assert (text[:5], text[-4:]) == ("first", "last")
    assert "\0" not in text
