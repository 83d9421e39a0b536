import pytest

from tests.dispatcher.yard import Yard


@pytest.fixture
def yard(installation, tmp_path):
    return Yard(installation, tmp_path)


@pytest.fixture
def own_yard(fresh_installation, tmp_path):
    """With a site but no dispatcher yet, and with recovery's times scaled down."""
    fresh_installation.env["SHUNTER_LOST_AFTER"] = "4"
    fresh_installation.web()
    return Yard(fresh_installation, tmp_path)
