from playwright.sync_api import expect

SUBMIT = """
from tests.workloads.everyday import add
add.submit_many({"a": a} for a in range(10)).wait()
add.options(group="offline").submit_many({"a": a} for a in range(5))
"""


def test_what_ran_while_the_site_was_down_shows_alike_everywhere(fresh_installation, page, sign_in):
    site = fresh_installation
    site.dispatcher()
    site.worker("tests.workloads.everyday")
    site.django(SUBMIT)
    site.web()
    sign_in(site, "operator", staff=True)

    for state, count in (("succeeded", 10), ("queued", 5)):
        page.goto(site.url)
        page.get_by_role("link", name=f"{state.capitalize()} {count}", exact=True).click()
        expect(page.locator("tbody .badge")).to_have_text([state] * count)
        assert site.cli("list", "--state", state, "--json").stdout.count('"args"') == count
        page.goto(f"{site.url}/admin/shunter/job/?state={state}")
        expect(page.locator("#result_list tbody tr")).to_have_count(count)
