from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.test import Client

from shunter_jobs import catalogue
from tests.workloads import everyday


def signed_in(name, **fields):
    client = Client()
    client.user = User.objects.create_user(name, f"{name}@example.com", "a good password", **fields)
    client.force_login(client.user)
    return client


@pytest.fixture
def cast(db):
    catalogue.announce([everyday.add.spec, everyday.echo.spec, everyday.invoice.spec])
    return SimpleNamespace(
        anonymous=Client(),
        owner=signed_in("owner"),
        other=signed_in("other"),
        staff=signed_in("staff", is_staff=True, is_superuser=True),
    )


@pytest.fixture
def owner(cast):
    return cast.owner
