import re

import pytest
from playwright.sync_api import expect

from shunter.client.backend import using
from tests.harness import eventually
from tests.workloads import everyday


@pytest.mark.slow
def test_an_operators_day(fresh_installation, page, sign_in):
    site = fresh_installation
    site.dispatcher()
    site.web()
    worker = site.worker("tests.workloads.everyday", name="small-1", memory="1GiB")
    with using(site.client):
        everyday.invert.submit_many({"number": n % 2} for n in range(10)).wait(30)
        too_big = everyday.add.options(memory="64GiB").submit(a=1)
        stranded = everyday.add.options(group="nowhere").submit_many({"a": n} for n in range(60))
    eventually(lambda: len(site.sql("SELECT id FROM shunter_alert WHERE kind <> 'stall'")) == 2)
    sign_in(site, "olga", staff=True)

    def link(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    def press(name):
        page.get_by_role("button", name=name, exact=True).first.click()

    def sees(text):
        expect(page.get_by_text(text).first).to_be_visible()

    link("Dashboard")
    expect(page.locator(".stat", has_text="Jobs ended")).to_contain_text(
        re.compile(r"10\s*5 failed")
    )
    expect(page.get_by_role("img", name="Wait before starting")).to_be_visible()
    sees("ZeroDivisionError")
    sees("were rejected")
    link("What if…")
    press("Replay")
    sees("10 jobs on the 1 worker")

    link("Flower")
    sees("Flower is not answering")
    site.flower()
    page.reload()
    sees("small-1")

    page.goto(f"{site.url}/admin/")
    link("Rejected jobs")
    link(str(too_big.id))
    press("Try anyway")
    assert too_big.result(30) == 2

    page.goto(f"{site.url}/admin/shunter/job/?state=queued")
    page.locator("#action-toggle").check()
    press("Select all that match")
    page.get_by_label("Action:").select_option("Cancel")
    press(re.compile("^(Go|Run)$"))  # Django 6.1 renamed it
    sees("Cancel 60 jobs?")
    press("Cancel the jobs")
    sees("Cancelled 60 jobs.")
    assert stranded.counts["cancelled"] == 60

    link("Configuration")
    page.get_by_label("Policy").select_option("edf")
    press("Save")
    sees("was changed successfully")

    page.goto(f"{site.url}/flower/tasks")
    expect(page.get_by_role("link", name=re.compile("offer-")).first).to_be_visible()

    page.goto(f"{site.url}/admin/shunter/worker/")
    link("small-1")
    press("Drain")
    assert worker.wait() == 0

    link("Audit records")
    for deed in ("overrode the rejection", "cancelled 60 jobs", "from smart to edf", "drained"):
        sees(deed)
