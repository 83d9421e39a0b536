"""Fixtures and helpers for the tests of every part of the site."""

from types import SimpleNamespace

import django
import pytest
from django.contrib.auth.models import User
from django.test import Client, override_settings

from shunter_jobs.queries import filters
from shunter_jobs.services import job_types
from shunter_site.local.ports import LOOPBACK, free_port
from tests.workloads import everyday


def signed_in(name, **fields):
    client = Client()
    client.user = User.objects.create_user(name, f"{name}@example.com", "a good password", **fields)
    client.force_login(client.user)
    return client


@pytest.fixture
def cast(db):
    job_types.register([everyday.add.spec, everyday.echo.spec, everyday.invoice.spec])
    return SimpleNamespace(
        anonymous=Client(),
        owner=signed_in("owner"),
        other=signed_in("other"),
        staff=signed_in("staff", is_staff=True, is_superuser=True),
    )


@pytest.fixture
def owner(cast):
    return cast.owner


@pytest.fixture
def narrow_window(monkeypatch):
    def narrow(jobs):
        monkeypatch.setattr(filters, "WINDOW_IDS", jobs)
        monkeypatch.setattr(filters, "WINDOW_ENTRIES", jobs)

    return narrow


def mail_through(kind, **options):
    backend = f"django.core.mail.backends.{kind}.EmailBackend"
    if django.VERSION >= (6, 1):
        return override_settings(MAILERS={"default": {"BACKEND": backend, "OPTIONS": options}})
    named = {f"EMAIL_{name.upper()}": value for name, value in options.items()}
    return override_settings(EMAIL_BACKEND=backend, **named)


def dead_mail_server():
    return mail_through("smtp", host=LOOPBACK, port=free_port())


def confirm(client, address, data=None):
    return client.post(address, {"newest": client.get(address).context["newest"], **(data or {})})
