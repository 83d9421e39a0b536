"""A real Chromium. A test fails if its page raises an error or loads from another host."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=30_000)


# Playwright's event loop makes Django refuse queries, so it must not outlast these tests.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        missing = f"None of {', '.join(PROGRAMS)} is on PATH. Install Chromium to run this test."
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(missing)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        errors, hosts = [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
        assert errors == []
        assert hosts <= {"127.0.0.1", None}


@pytest.fixture
def sign_in(page):
    """`sign_in(installation, name, staff=False)` makes the user, and fills in the login form."""

    def sign_in(installation, name, staff=False):
        installation.token_for(name, staff=staff)
        page.goto(f"{installation.url}/login/")
        page.get_by_label("Username").fill(name)
        page.get_by_label("Password").fill(installation.password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("navigation", name="Main")).to_be_visible()

    return sign_in
