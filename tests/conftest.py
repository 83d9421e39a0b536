"""Fixtures for every test. No server starts until a test needs it."""

import os
import secrets
import tempfile
from contextlib import ExitStack

import dj_database_url
import django
import pytest
from django.conf import settings

from tests import harness
from tests.harness.process import clean_environment
from tests.harness.sharing import SharedServers, share

SERVERS = pytest.StashKey()
HOME = tempfile.TemporaryDirectory(prefix="shunter-tests-")

# No test may reach the installation that the developer's shell or home folder points at.
for name in os.environ.keys() - clean_environment().keys():
    del os.environ[name]
os.environ["SHUNTER_HOME"] = HOME.name
os.environ["DJANGO_SETTINGS_MODULE"] = "shunter_site.settings"
settings.PASSWORD_HASHERS = [  # The first is quick.
    "django.contrib.auth.hashers.MD5PasswordHasher",
    *settings.PASSWORD_HASHERS,
]
django.setup()  # On import, so that the conftest files below this one can import models.


def pytest_configure(config):
    config.add_cleanup(HOME.cleanup)
    if hasattr(config, "workerinput"):
        address = config.workerinput["servers"]
    else:
        servers = harness.Servers(durable=False)
        config.add_cleanup(servers.close)
        listener = share(servers)
        config.add_cleanup(listener.close)
        address = listener.address
    config.stash[SERVERS] = address


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = node.config.stash[SERVERS]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {}).values()
        for found in {value for value in fixtures if isinstance(value, harness.Installation)}:
            report.sections.append((f"Logs of {found.url}", found.logs()))
    return report


@pytest.fixture(scope="session")
def servers(pytestconfig):
    """The Postgres and RabbitMQ of the whole run, for `Installation(servers)`."""
    return SharedServers(pytestconfig.stash[SERVERS])


@pytest.fixture(scope="session")
def django_db_setup(servers):
    address = dj_database_url.parse(servers.new_database())
    for key in ("HOST", "PORT", "USER", "PASSWORD", "NAME"):
        settings.DATABASES["default"][key] = address[key]


@pytest.fixture(scope="session")
def shared_installation(servers):
    """What `installation` hands out, for fixtures of a wider scope."""
    with harness.Installation(servers) as shared:
        dispatcher = shared.dispatcher()
        shared.web()
        assert dispatcher.running, dispatcher.log
        yield shared


@pytest.fixture
def installation(shared_installation):
    """A running site and dispatcher that tests share, and where `submit()` goes.

    Keep to a worker `group` of your own. Processes that a test starts are killed after it.
    """
    from shunter.client.backend import using

    processes = shared_installation.processes
    before = len(processes)
    with using(shared_installation.client):
        yield shared_installation
    while len(processes) > before:
        processes.pop().kill()


@pytest.fixture
def group():
    """A worker group that no other test uses."""
    return f"group-{secrets.token_hex(4)}"


@pytest.fixture
def fresh_installation(servers):
    """An empty installation with nothing started."""
    with harness.Installation(servers) as fresh:
        yield fresh


@pytest.fixture
def own_servers():
    """An empty installation whose `postgres` and `rabbitmq` the test may break."""
    with ExitStack() as stack:
        fresh = harness.Installation(stack.enter_context(harness.Servers(durable=False)))
        stack.callback(fresh.close, release=False)
        yield fresh


@pytest.fixture
def eventually():
    return harness.eventually
