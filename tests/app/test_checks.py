import pytest
from django.core.checks import run_checks
from django.db import connections
from django.urls import path

from tests.harness.process import PROJECT

urlpatterns = [path("elsewhere/", print)]


class ToReplica:
    def db_for_read(self, model, **hints):
        return "replica"


def found(**options):
    ids = [message.id for message in run_checks(tags=["shunter"], **options)]
    manual = (PROJECT / "docs" / "django.md").read_text(encoding="utf-8")
    assert all(f"`{id}`" in manual for id in ids)
    return ids


@pytest.fixture(autouse=True)
def broker(settings):
    settings.SHUNTER_BROKER_URL = "amqp://127.0.0.1"


@pytest.mark.parametrize(
    ("name", "value", "id"),
    [
        ("DATABASE_ROUTERS", [ToReplica()], "E002"),
        ("USE_TZ", False, "E005"),
        ("AUTH_USER_MODEL", "auth.Group", "E006"),
        ("SHUNTER_BROKER_URL", None, "W001"),
        ("SHUNTER_BROKER_URL", "redis://127.0.0.1/0", "W001"),
        ("ROOT_URLCONF", __name__, "W002"),
        ("TEMPLATES", [], "W003"),
        ("SHUNTER_WEIGHT_FUNCTION", "no.such", "W004"),
    ],
)
def test_a_wrong_setting_is_reported(settings, name, value, id):
    assert found() == []
    setattr(settings, name, value)
    assert found() == [f"shunter.{id}"]


@pytest.mark.django_db
def test_an_old_postgres_is_reported(monkeypatch):
    monkeypatch.setattr(connections["default"], "get_database_version", lambda: (15, 0))
    assert found(databases=["default"]) == []
    monkeypatch.setattr(connections["default"], "get_database_version", lambda: (14, 9))
    assert found(databases=["default"]) == ["shunter.E003"]
