import re

import pytest
from django.test import Client
from django.utils import timezone

from shunter_jobs.models import Account, AuditRecord, Token
from shunter_jobs.models.logins import Throttle
from shunter_jobs.pages import signing_in, throttle

GOOD, NEW = "a good password", "another fine phrase"


def log_in(client, name="owner", password=GOOD, **extra):
    return client.post("/login/", {"username": name, "password": password}, **extra).status_code


def guess(name="owner"):
    for n in range(throttle.TRIES):
        spelling = name.upper() if n % 2 else name
        assert log_in(Client(), spelling, "wrong", HTTP_X_FORWARDED_FOR=f"192.0.2.{n}") == 200


@pytest.mark.parametrize("name", ["owner", "nobody"])
def test_guessing_is_stopped_for_that_name_alone(cast, name):
    guess(name)
    assert log_in(Client(), name) == 429
    assert log_in(Client(), "other") == 302


def test_the_limit_ends_by_itself(cast):
    guess()
    Throttle.objects.update(ends_at=timezone.now())
    assert log_in(Client()) == 302


def test_guessing_does_not_lock_out_a_browser_that_has_signed_in(cast):
    known, known_to_another = Client(), Client()
    for client, name in ((known, "owner"), (known_to_another, "other")):
        log_in(client, name)
        client.post("/logout/")
    guess()
    assert (log_in(known), log_in(known_to_another)) == (302, 429)


def test_the_admin_has_no_login_of_its_own(cast):
    client = Client()
    response = client.post("/admin/login/?next=/admin/", {"username": "staff", "password": GOOD})
    assert (response.url, client.get("/").status_code) == ("/login/?next=/admin/", 302)


def test_a_reset_link_works_once_and_lets_a_throttled_user_in(cast, mailoutbox):
    guess()
    client = Client()
    for _ in range(signing_in.RESET_EMAILS + 2):
        client.post("/reset/", {"email": "owner@example.com"})
    assert len(mailoutbox) == signing_in.RESET_EMAILS
    link = re.search(r"/reset/\S+", mailoutbox[0].body)[0]
    client.post(client.get(link).url, {"new_password1": NEW, "new_password2": NEW})
    assert log_in(client, password=NEW) == 302
    assert "no longer works" in Client().get(link).text


def test_a_site_without_email_promises_no_link(cast, settings):
    settings.EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
    assert "sends no email" in Client().get("/reset/").text


def test_changing_a_password_needs_the_old_one_and_is_throttled(owner):
    def change(old):
        data = {"old_password": old, "new_password1": NEW, "new_password2": NEW}
        return owner.post("/account/password/", data, follow=True).text

    assert "is changed" in change(GOOD)
    assert log_in(Client(), password=NEW) == 302
    for _ in range(throttle.TRIES):
        assert "incorrectly" in change(GOOD)
    assert "Too many" in change(NEW)


def test_a_token_is_shown_once_and_works_until_revoked(owner):
    secret = owner.post("/account/tokens/", {"name": "laptop"}).context["secret"]
    assert secret not in owner.get("/account/").text
    assert Token.user_of(secret) == owner.user
    owner.post(f"/account/tokens/{Token.objects.get().pk}/revoke/")
    assert Token.user_of(secret) is None
    assert [str(each) for each in AuditRecord.objects.order_by("id")] == [
        "owner made the token 'laptop'",
        "owner revoked the token 'laptop'",
    ]


def test_an_unknown_zone_is_refused(owner):
    assert "valid choice" in owner.post("/account/", {"time_zone": "Mars/Olympus"}).text
    assert not Account.objects.exists()
