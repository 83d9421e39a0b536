import pytest

from shunter_jobs.dispatcher import loop
from shunter_jobs.store import sql
from tests.dispatcher.stepping import Dispatcher
from tests.dispatcher.tracker import Tracker


@pytest.fixture
def tracker(installation, tmp_path):
    return Tracker(installation, tmp_path)


@pytest.fixture
def fresh_tracker(fresh_installation, tmp_path):
    """With a site but no dispatcher yet, and with recovery's times scaled down."""
    fresh_installation.env["SHUNTER_LOST_AFTER"] = "4"
    fresh_installation.web()
    return Tracker(fresh_installation, tmp_path)


@pytest.fixture(params=[sql.SLICE, 2], ids=["whole", "sliced"])
def dispatcher(request, monkeypatch):
    monkeypatch.setattr(sql, "SLICE", request.param)
    monkeypatch.setattr(loop, "SLICES_SECONDS", 0)  # so that a step does one slice
    return Dispatcher()
