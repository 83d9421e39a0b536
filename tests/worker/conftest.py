import pytest

from tests.harness import Installation
from tests.harness.process import PROJECT
from tests.worker.fake_dispatcher import FakeDispatcher


@pytest.fixture(scope="package")
def undispatched(servers):
    """An installation with no dispatcher, where a `FakeDispatcher` takes its place."""
    with Installation(servers) as installation:
        yield installation


@pytest.fixture(scope="package")
def shared_dispatcher(undispatched):
    env = {"CUDA_VISIBLE_DEVICES": "4,7", "PYTHONPATH": PROJECT / "tests/workloads/no_driver"}
    with FakeDispatcher(undispatched, "--resource=gpu=2", env=env) as dispatcher:
        yield dispatcher


@pytest.fixture
def dispatcher(shared_dispatcher, tmp_path):
    """A worker with two slots and two GPUs. Jobs held in `tmp_path` are let go after the test."""
    shared_dispatcher.worker.wait_for(lambda: not shared_dispatcher.updates[-1].held)
    yield shared_dispatcher
    shared_dispatcher.answering = True
    (tmp_path / "go").touch()
