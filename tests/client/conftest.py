import dj_database_url
import pytest
from django.db import connection


@pytest.fixture(scope="session")
def everyday(shared_installation):
    """The shared installation, with a worker for the everyday jobs."""
    worker = shared_installation.worker("tests.workloads.everyday", slots=2, group="everyday")
    yield shared_installation
    worker.stop()


@pytest.fixture
def database_of(django_db_blocker):
    """Point this process's Django at an installation's database."""
    before = dict(connection.settings_dict)

    def connect(installation):
        address = dj_database_url.parse(installation.database_url)
        connection.close()
        connection.settings_dict.update(
            {key: address[key] for key in ("HOST", "PORT", "USER", "PASSWORD", "NAME")}
        )

    with django_db_blocker.unblock():
        yield connect
        connection.close()
    connection.settings_dict.update(before)
