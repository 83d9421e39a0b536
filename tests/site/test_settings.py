import json
import runpy

import pytest

from shunter import instance
from shunter.errors import InvalidInput, Unavailable

LOCAL = {"SHUNTER_URL": "http://127.0.0.1:8123", "SHUNTER_TOKEN": "local-token"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUNTER_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def local_instance(home):
    (home / instance.SETTINGS_FILE).write_text(json.dumps(LOCAL))


@pytest.fixture
def django_settings(monkeypatch):
    def load(**variables):
        from shunter_site import settings

        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(settings.__file__)

    return load


def test_the_environment_comes_before_the_local_instance(local_instance, monkeypatch):
    assert instance.settings() == LOCAL
    monkeypatch.setenv("SHUNTER_TOKEN", "mine")
    assert instance.require("SHUNTER_TOKEN") == "mine"


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("http://127.0.0.1:8123/", "local-token"),
        ("http://127.0.0.1:812", None),
        ("http://127.0.0.1:8123@jobs.example.com", None),
        ("https://jobs.example.com", None),
    ],
)
def test_the_local_token_is_only_for_the_local_site(local_instance, monkeypatch, url, token):
    monkeypatch.setenv("SHUNTER_URL", url)
    assert instance.setting("SHUNTER_TOKEN") == token


def test_a_missing_setting_names_the_fix():
    with pytest.raises(Unavailable, match=r"SHUNTER_BROKER_URL is not set.*`shunter up`"):
        instance.require("SHUNTER_BROKER_URL")


@pytest.mark.parametrize("text", ["", "{", "[1]", "7"])
def test_a_damaged_settings_file_is_named(home, text):
    (home / instance.SETTINGS_FILE).write_text(text)
    with pytest.raises(Unavailable, match=r"settings\.json is damaged"):
        instance.setting("SHUNTER_URL")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SHUNTER_URL", "jobs.example.com"),
        ("SHUNTER_DATABASE_URL", "mysql://me:hunter2@db/jobs"),
        ("SHUNTER_DATABASE_URL", "postgresql://me:hunter2/x@db/jobs"),
        ("SHUNTER_BROKER_URL", "redis://:hunter2@cache"),
        ("SHUNTER_EMAIL_URL", "smtp://"),
        ("SHUNTER_LOST_AFTER", "soon"),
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


def test_a_mail_password_travels_only_over_tls(django_settings):
    settings = django_settings(SHUNTER_EMAIL_URL="smtp://me:p%40ss@mail?from=jobs@example.com")
    wanted = {
        "EMAIL_HOST": "mail",
        "EMAIL_PORT": 587,
        "EMAIL_USE_TLS": True,
        "EMAIL_HOST_PASSWORD": "p@ss",
        "DEFAULT_FROM_EMAIL": "jobs@example.com",
    }
    assert {name: settings[name] for name in wanted} == wanted
