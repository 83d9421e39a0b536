import pytest

from tests.harness import Installation
from tests.harness.process import PROJECT
from tests.worker.desk import Desk


@pytest.fixture(scope="package")
def undispatched(servers):
    """An installation with no dispatcher, where a `Desk` takes its place."""
    with Installation(servers) as installation:
        yield installation


@pytest.fixture(scope="package")
def shared_desk(undispatched):
    env = {"CUDA_VISIBLE_DEVICES": "4,7", "PYTHONPATH": PROJECT / "tests/workloads/no_driver"}
    with Desk(undispatched, "--resource=gpu=2", env=env) as desk:
        yield desk


@pytest.fixture
def desk(shared_desk, tmp_path):
    """A worker with two slots and two GPUs. Jobs held in `tmp_path` are let go after the test."""
    shared_desk.worker.wait_for(lambda: not shared_desk.updates[-1].held)
    yield shared_desk
    shared_desk.answering = True
    (tmp_path / "go").touch()
