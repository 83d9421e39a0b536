import json

import pytest
from django.contrib.auth.models import User
from django.test import Client

from shunter_jobs.models import Token
from shunter_jobs.services import job_types
from tests.pages.fixtures import narrow_window  # noqa: F401
from tests.workloads import everyday


class Caller:
    def __init__(self, name, *, staff=False):
        self.user = User.objects.create(username=name, is_staff=staff)
        self.token = Token.issue(self.user, "test")

    def __call__(self, method, path, body=None, status=None):
        """The JSON answer. A failure must be expected, and is given as its error."""
        data = body if isinstance(body, bytes) else "" if body is None else json.dumps(body)
        response = Client(enforce_csrf_checks=True).generic(
            method,
            f"/api/v1/{path}",
            data,
            "application/json",
            headers={"Authorization": f"Bearer {self.token}"},
        )
        if status is None:
            assert response.status_code < 300, response.content
            return response.json() if response.content else None
        assert response.status_code == status, response.content
        error = response.json()["error"]
        assert error.keys() == {"code", "message", "fields"}
        return error

    def submit(self, a=1, **options):
        body = {"type": "everyday.add", "args": {"a": a}, "options": options}
        return self("POST", "jobs", body)["id"]

    def submit_many(self, count):
        body = {"type": "everyday.add", "args": [{"a": a} for a in range(count)]}
        return self("POST", "batches", body)["id"]


@pytest.fixture
def types(db):
    job_types.register([everyday.add.spec, everyday.echo.spec, everyday.invoice.spec])


@pytest.fixture
def user(types):
    return Caller("user")


@pytest.fixture
def other(types):
    return Caller("other")


@pytest.fixture
def staff(types):
    return Caller("staff", staff=True)
