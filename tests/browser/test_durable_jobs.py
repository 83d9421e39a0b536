from playwright.sync_api import expect

from shunter.client.backend import using
from shunter.client.http import HttpBackend
from tests.workloads.approving import release


def test_a_user_sees_a_jobs_steps_and_answers_its_wait(installation, page, sign_in):
    installation.worker("tests.workloads.approving")
    with using(HttpBackend(installation.url, installation.token_for("approver"))):
        handle = release.submit("1.2")
    sign_in(installation, "approver")
    page.goto(f"{installation.url}/jobs/{handle.id}/")

    form = page.get_by_role("form", name="Answer approval")
    expect(form).to_contain_text("The wait times out in")
    steps = page.locator("#steps tbody tr")
    expect(steps).to_contain_text(["built 1.2", "waiting"])
    expect(steps.first.locator("time")).to_be_visible()
    form.get_by_label("Answer").fill('{"ok": true}')
    form.get_by_role("button", name="Send").click()

    expect(page.locator("#outcome")).to_contain_text("Result")
    expect(steps).to_contain_text(["built 1.2", "ok=true (from approver)"])
    expect(form).to_have_count(0)
    assert handle.result() == ["built 1.2", {"ok": True}]
