from contextlib import closing

import pytest

from tests.contrib.host import Host
from tests.harness import Installation


@pytest.fixture(scope="module")
def switched(servers, tmp_path_factory):
    """The project with Shunter added and its import changed. Nothing runs yet."""
    folder = tmp_path_factory.mktemp("switched")
    (folder / "results").mkdir()
    with Installation(servers) as lender:
        env = {"DATABASE_URL": lender.database_url, "BROKER_URL": lender.broker_url}
        env["RESULT_BACKEND"] = (folder / "results").as_uri()
        with closing(Host(folder / "project", **env)) as host:
            host.edit_as("django.md")
            host.edit_as("celery.md")
            # That database was made with the usual user model, and lacks only the shop's tables.
            host.append("mysite/settings.py", 'AUTH_USER_MODEL = "auth.User"')
            host.append("mysite/settings.py", 'SILENCED_SYSTEM_CHECKS = ["fields.E304"]')
            migrated = host.run("python manage.py migrate shop")
            assert migrated.returncode == 0, migrated.stderr
            host.sql = lender.sql
            yield host
