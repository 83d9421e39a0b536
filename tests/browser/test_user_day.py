import csv
import secrets

import pytest
from playwright.sync_api import expect

from tests.harness import Installation


@pytest.fixture(scope="module")
def site(servers):
    """Of its own, since a user's jobs go to whichever worker is free."""
    with Installation(servers) as site:
        site.dispatcher()
        site.web()
        site.worker("tests.workloads.everyday", "tests.workloads.reporting")
        site.sql("UPDATE shunter_jobtype SET public = true")
        yield site


@pytest.fixture(autouse=True)
def name(site, sign_in):
    name = f"user-{secrets.token_hex(3)}"
    sign_in(site, name)
    return name


def submit(page, type, **arguments):
    page.get_by_role("link", name="Submit", exact=True).click()
    page.locator(f"a.card[href$='/{type}/']").click()
    for label, text in arguments.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Submit job").click()
    page.wait_for_url("**/jobs/*/")


def test_from_login_through_upload_to_export(page, tmp_path):
    file = tmp_path / "numbers.csv"
    file.write_text("note,number\nhalf,2\nnone,0\nquarter,4\n")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.get_by_role("link", name="Upload", exact=True).click()
    page.locator("[type=file]").set_input_files(file)
    page.locator("[name=type]").select_option("everyday.invert")
    page.get_by_role("button", name="Check the file").click()
    page.get_by_role("button", name="Submit 3 jobs").click()

    expect(page.get_by_text("3 of 3 jobs ended")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["note"], row["result"], "Zero" in row["error"]) for row in rows] == [
        ("half", "0.5", False),
        ("none", "", True),
        ("quarter", "0.25", False),
    ]

    page.get_by_role("link", name="Retry the failed").click()
    page.get_by_role("button", name="Retry 1 job").click()
    expect(page.get_by_text("Retried 1 job.")).to_be_visible()


@pytest.mark.slow
def test_a_result_comes_in_the_same_visit_or_else_as_a_notification(page, tmp_path):
    submit(page, "everyday.add", A="40", B="2")
    expect(page.locator("#result")).to_have_text("42")

    release = tmp_path / "release"
    submit(page, "everyday.hold", Until=str(release))
    expect(page.get_by_text("50% done: half way")).to_be_visible()
    expect(page.locator("#log")).to_contain_text("holding")
    holding = page.url

    submit(page, "everyday.add", A="6")
    expect(page.locator("#outcome")).to_contain_text("you will be notified")
    expect(page.locator("h1")).to_contain_text("queued")

    page.goto(holding)
    release.touch()
    expect(page.locator("#log")).to_contain_text("released")
    expect(page.locator("h1")).to_contain_text("succeeded")

    expect(page.locator("#unread")).to_have_text("1")
    page.get_by_role("link", name="Notifications").click()
    expect(page.locator(".notice")).to_have_count(1)
    expect(page.locator(".notice")).to_contain_text("Result: 7")


def test_ticked_jobs_are_cancelled_and_refresh_rests_when_it_would_disturb(page, site, name):
    for a in range(3):
        options = {"SHUNTER_TOKEN": site.token_for(name)}
        site.cli("submit", "everyday.add", f"a={a}", "--start-at=1h", env=options)
    page.clock.install()
    page.reload()
    asked = []
    page.on("request", lambda request: asked.append(request.resource_type))

    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.clock.run_for(60_000)
    assert "xhr" not in asked
    with page.expect_response(f"{site.url}/"):
        page.evaluate("delete document.hidden")

    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select job").first.uncheck()
    page.clock.run_for(60_000)
    expect(page.get_by_text("2 selected")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel 2 jobs").click()
    expect(page.locator("tbody .badge")).to_have_text(["new", "cancelled", "cancelled"])


def test_pages_fit_a_phone(page, site):
    submit(page, "everyday.shout", Text="unbroken" * 100)
    expect(page.locator("h1")).to_contain_text("failed")
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (page.url.removeprefix(site.url), "/", "/submit/everyday.invoice/", "/account/"):
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_parents_page_shows_its_result_and_follows_what_it_submitted(page, tmp_path):
    submit(page, "reporting.collect", Until=str(tmp_path / "release"))
    expect(page.locator("#result td").first).to_have_text("<b>North</b>")
    expect(page.locator("#result img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("#descendants")).to_contain_text("1 running")

    (tmp_path / "release").touch()
    expect(page.locator("h1")).to_contain_text("1 follow-up job failed")
    expect(page.locator("#descendants")).to_contain_text("out of paper")
