from shunter.protocol.schemas import unexpected


def test_a_misspelt_argument_is_not_taken_for_an_option():
    assert "Did you mean 'sizes'?" in unexpected("size", {"sizes": {}})
    assert "it is an option" in unexpected("size", {"path": {}})
