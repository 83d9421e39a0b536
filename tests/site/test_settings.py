import runpy

import pytest

from shunter.errors import InvalidInput


@pytest.fixture
def django_settings(monkeypatch):
    def load(**variables):
        from shunter_site import settings

        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(settings.__file__)

    return load


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SHUNTER_URL", "jobs.example.com"),
        ("SHUNTER_DATABASE_URL", "mysql://me:hunter2@db/jobs"),
        ("SHUNTER_DATABASE_URL", "postgresql://me:hunter2/x@db/jobs"),
        ("SHUNTER_BROKER_URL", "redis://:hunter2@cache"),
        ("SHUNTER_EMAIL_URL", "smtp://"),
        ("SHUNTER_STORAGE_URL", "s3://me:hunter2@bucket"),
        ("SHUNTER_TIME_ZONE", "Mars/Olympus"),
    ],
)
def test_a_bad_setting_is_named_without_its_password(django_settings, name, value):
    with pytest.raises(InvalidInput, match=name) as refusal:
        django_settings(**{name: value})
    assert "hunter2" not in str(refusal.value)


def test_an_https_address_secures_the_site(django_settings):
    settings = django_settings(SHUNTER_URL="https://jobs.example.com/")
    assert "jobs.example.com" in settings["ALLOWED_HOSTS"]
    assert settings["CSRF_TRUSTED_ORIGINS"] == ["https://jobs.example.com"]
    for name in ("SESSION_COOKIE_SECURE", "CSRF_COOKIE_SECURE", "SECURE_HSTS_SECONDS"):
        assert settings[name]


MAIL_URL = "smtp://me:p%40ss@mail?from=jobs+alerts@example.com"


def test_a_mail_password_travels_only_over_tls(django_settings, monkeypatch):
    monkeypatch.setattr("django.VERSION", (5, 2))
    settings = django_settings(SHUNTER_EMAIL_URL=MAIL_URL)
    wanted = {
        "EMAIL_HOST": "mail",
        "EMAIL_PORT": 587,
        "EMAIL_USE_TLS": True,
        "EMAIL_HOST_PASSWORD": "p@ss",
        "DEFAULT_FROM_EMAIL": "jobs+alerts@example.com",
    }
    assert {name: settings[name] for name in wanted} == wanted


def test_a_newer_django_gets_mailers_and_no_deprecated_setting(django_settings, monkeypatch):
    monkeypatch.setattr("django.VERSION", (6, 1))
    settings = django_settings(SHUNTER_EMAIL_URL=MAIL_URL)
    options = settings["MAILERS"]["default"]["OPTIONS"]
    assert (options["port"], options["use_tls"], options["password"]) == (587, True, "p@ss")
    assert not [name for name in settings if name.startswith("EMAIL_")]


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [("db", "db", ""), ("a,b", "a,b", ","), ("a:5433,[::1]:5434", "a,::1", "5433,5434")],
)
def test_a_database_address_may_list_hosts(django_settings, hosts, host, port):
    url = f"postgresql://me:a,b%40@{hosts}/jobs?sslmode=require"
    found = django_settings(SHUNTER_DATABASE_URL=url)["DATABASES"]["default"]
    assert (found["HOST"], found["PORT"].strip(",")) == (host, port.strip(","))
    assert (found["PASSWORD"], found["NAME"]) == ("a,b@", "jobs")
    assert found["OPTIONS"]["sslmode"] == "require"
