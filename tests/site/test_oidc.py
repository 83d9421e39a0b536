"""Signing in through a real OpenID Connect provider."""

import json
import sys
from pathlib import Path

import pytest
import requests

from shunter_site.local.ports import LOOPBACK, free_port, is_listening
from tests.harness import Installation

pytestmark = pytest.mark.slow

ACCOUNT = """
    SELECT username, email, is_staff, ARRAY(
        SELECT name::text FROM auth_group JOIN auth_user_groups ON group_id = auth_group.id
        WHERE user_id = auth_user.id ORDER BY name
    ) FROM auth_user WHERE last_login IS NOT NULL ORDER BY last_login DESC LIMIT 1
"""


@pytest.fixture(scope="module")
def site(servers):
    with Installation(servers) as site:
        port, script = free_port(), Path(__file__).with_name("oidc_provider.py")
        words = [sys.executable, "-P", script, site.home, str(port), f"{site.url}/oidc/callback/"]
        provider = site.spawn("provider", words)
        site.env |= {
            "SHUNTER_OIDC_URL": f"http://{LOOPBACK}:{port}",
            "SHUNTER_OIDC_CLIENT_ID": "shunter",
            "SHUNTER_OIDC_CLIENT_SECRET": "only-for-tests",
            "SHUNTER_OIDC_STAFF_GROUP": "operators",
        }
        for command in (["migrate"], ["makemigrations", "--check", "oidc"]):
            finished = site.cli("manage", *command)
            assert finished.returncode == 0, finished.stdout + finished.stderr
        site.web()
        provider.wait_for(lambda: is_listening(port))
        yield site


def sign_in(site, next="/account/", **claims):
    (site.home / "claims.json").write_text(json.dumps(claims))
    with requests.Session() as browser:
        return browser.get(f"{site.url}/oidc/", params={"next": next})


def local_user(site, name):
    site.token_for(name)
    site.sql("UPDATE auth_user SET email = username || '@example.com' WHERE username = %s", [name])


def test_groups_and_staff_follow_the_provider(site):
    assert "/oidc/?next=/batches/" in requests.get(f"{site.url}/batches/").text
    site.sql("INSERT INTO auth_group (name) VALUES ('finance'), ('local')")
    ann = {"sub": "1", "preferred_username": "ann", "email": "a@example.com"}
    page = sign_in(site, **ann, email_verified=True, groups=["/finance", "operators", "other"])
    assert page.url == f"{site.url}/account/"
    assert site.sql(ACCOUNT) == [("ann", "a@example.com", True, ["finance"])]

    site.sql(
        "INSERT INTO auth_user_groups (user_id, group_id) SELECT auth_user.id, auth_group.id "
        "FROM auth_user, auth_group WHERE username = 'ann' AND name = 'local'"
    )
    sign_in(site, sub="1", preferred_username="renamed")
    assert site.sql(ACCOUNT) == [("ann", "a@example.com", False, ["local"])]

    site.sql("UPDATE auth_user SET is_active = false WHERE username = 'ann'")
    assert "deactivated" in sign_in(site, sub="1").text


def test_only_a_verified_address_joins_an_account_and_only_once(site):
    local_user(site, "bob")
    bob = {"preferred_username": "bob", "email": "Bob@example.com"}
    sign_in(site, sub="2", **bob, email_verified=False)
    assert site.sql(ACCOUNT) == [("bob-2", "", False, [])]
    sign_in(site, sub="3", **bob, email_verified=True)
    assert site.sql(ACCOUNT)[0][0] == "bob"
    assert site.sql("SELECT left(password, 1) FROM auth_user WHERE username = 'bob'") == [("!",)]
    sign_in(site, sub="4", **bob, email_verified=True)
    assert site.sql(ACCOUNT)[0][0] == "bob-3"


def test_an_id_token_that_is_not_valid_signs_nobody_in(site):
    page = sign_in(site, sub="6", preferred_username="early", nbf=2**40)
    assert (page.url, "sign-on failed" in page.text) == (f"{site.url}/login/", True)
    assert not site.sql("SELECT FROM auth_user WHERE username = 'early'")


def test_a_sign_in_never_leads_to_another_site(site):
    elsewhere = site.env["SHUNTER_OIDC_URL"]
    assert sign_in(site, next=elsewhere, sub="5").url == f"{site.url}/"


@pytest.mark.parametrize("query", ["", "code=a&state=b", "error=access_denied"])
def test_a_callback_that_this_browser_did_not_start_signs_nobody_in(site, query):
    with requests.Session() as browser:
        page = browser.get(f"{site.url}/oidc/callback/?{query}")
    assert (page.url, "sign-on failed" in page.text) == (f"{site.url}/login/", True)
