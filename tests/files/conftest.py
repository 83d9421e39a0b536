import pytest

from shunter.client.backend import using
from shunter.client.http import HttpBackend
from tests.harness import Installation

WITHOUT_TOKEN = {"SHUNTER_TOKEN": None}


@pytest.fixture(scope="package")
def filing_installation(servers, tmp_path_factory):
    """Its own, since these tests restart the site. The worker has no token and no database."""
    with Installation(servers) as installation:
        installation.dispatcher()
        installation.site = installation.web()
        installation.scratch = tmp_path_factory.mktemp("scratch")
        env = {**WITHOUT_TOKEN, "TMPDIR": installation.scratch, "SHUNTER_HOME": "/nowhere"}
        installation.worker("tests.workloads.filing", slots=2, env=env)
        installation.ann, installation.bob = (
            HttpBackend(installation.url, installation.token_for(name)) for name in ("ann", "bob")
        )
        yield installation


@pytest.fixture
def filing(filing_installation):
    with using(filing_installation.client):
        yield filing_installation
