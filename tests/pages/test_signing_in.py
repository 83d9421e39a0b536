import re

import pytest
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone

from shunter_jobs.models.logins import Throttle
from shunter_jobs.web.pages import signing_in, throttle
from tests.pages.fixtures import mail_through

GOOD, NEW = "a good password", "another fine phrase"


def log_in(client, name="owner", password=GOOD, **extra):
    return client.post("/login/", {"username": name, "password": password}, **extra).status_code


def guess(name="owner"):
    for n in range(throttle.TRIES):
        spelling = name.upper() if n % 2 else name
        assert log_in(Client(), spelling, "wrong") == 200


@pytest.mark.parametrize("name", ["owner", "nobody"])
def test_guessing_is_stopped_for_that_name_alone(cast, name):
    guess(name)
    assert log_in(Client(), name) == 429
    assert log_in(Client(), "other") == 302


def test_signing_in_clears_the_sessions_that_have_expired(cast):
    log_in(Client())
    Session.objects.update(expire_date=timezone.now())
    log_in(Client(), "other"), log_in(Client())
    assert Session.objects.count() == 2


def through_a_proxy(address, claimed="198.51.100.1"):
    return {"HTTP_X_FORWARDED_FOR": f"{claimed}, {address}"}


def test_guessing_from_one_address_locks_nobody_out_elsewhere(cast):
    for n in range(2 * throttle.TRIES_AT_A_NAME):
        status = log_in(Client(), password="wrong", **through_a_proxy("192.0.2.1", f"10.0.0.{n}"))
        assert status == (200 if n < throttle.TRIES else 429)
    assert log_in(Client(), **through_a_proxy("192.0.2.2")) == 302


def test_guessing_at_one_name_from_many_addresses_is_stopped(cast):
    for n in range(throttle.TRIES_AT_A_NAME):
        assert log_in(Client(), password="wrong", **through_a_proxy(f"192.0.2.{n}")) == 200
    assert log_in(Client(), **through_a_proxy("203.0.113.1")) == 429


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::{}"])
def test_guessing_at_many_names_from_one_address_is_stopped(cast, monkeypatch, address):
    monkeypatch.setattr(throttle, "TRIES_FROM_AN_ADDRESS", 3)
    for n in range(3):
        here = through_a_proxy(address.format(n))
        assert (log_in(Client(), **here), log_in(Client(), f"name{n}", **here)) == (302, 200)
    assert log_in(Client(), **through_a_proxy(address.format(9))) == 429
    assert log_in(Client(), **through_a_proxy("203.0.113.1")) == 302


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


def test_a_site_without_email_promises_no_link(cast):
    with mail_through("dummy"):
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


@pytest.mark.parametrize("address", ["/account/tokens/", "/account/tokens/1/revoke/"])
def test_signing_in_after_a_post_leads_back_to_the_form(cast, address):
    login = cast.anonymous.post(address).url
    credentials = {"username": "owner", "password": "a good password"}
    page = cast.anonymous.post(login, credentials, follow=True)
    assert (page.status_code, page.request["PATH_INFO"]) == (200, "/account/")
    assert "Nothing was changed" in page.text
