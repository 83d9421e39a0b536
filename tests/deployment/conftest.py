import pytest

from tests.deployment.composed import running


@pytest.fixture(scope="session")
def composed():
    """Every service of the Compose file, running."""
    with running() as installation:
        yield installation
