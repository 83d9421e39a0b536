import pytest

MODULE = "tests.workloads.saving"
PATIENCE = 90  # seconds


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path)


@pytest.fixture(scope="module")
def _one_slot(shared_installation):
    worker = shared_installation.worker(MODULE)
    yield
    worker.stop()


@pytest.fixture
def site(_one_slot, installation):
    """With one worker of one slot, so a job that held its slot while it waited would hang."""
    return installation
