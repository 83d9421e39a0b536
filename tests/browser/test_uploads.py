"""An office user's day: a folder of documents, a product list, and the form."""

import secrets

import pytest
from playwright.sync_api import expect

from tests.harness import Installation
from tests.uploads.batches import unzipped

WATCH_PROGRESS = """
new MutationObserver((changes) => {
  for (const { target, addedNodes } of changes) {
    if (target.closest?.("#upload-progress")) record(addedNodes[0]?.textContent);
  }
}).observe(document, { childList: true, subtree: true });
"""


@pytest.fixture(scope="module")
def site(servers):
    with Installation(servers) as site:
        site.dispatcher()
        site.web()
        site.worker("tests.workloads.filed")
        yield site


@pytest.fixture(autouse=True)
def signed_in(site, sign_in):
    sign_in(site, f"user-{secrets.token_hex(3)}")


def check(page, type, path, field="Files"):
    page.get_by_role("link", name="Upload", exact=True).click()
    page.get_by_label("Job type").select_option(type)
    page.get_by_label(field, exact=True).set_input_files(path)
    page.get_by_role("button", name="Check the files").click()


def test_a_folder_goes_in_and_its_results_come_back_as_a_zip(page, tmp_path):
    for month in ("may", "june"):
        (tmp_path / "letters" / month).mkdir(parents=True)
        (tmp_path / "letters" / month / "Zoë.txt").write_text(month)
    shown = []
    page.expose_function("record", shown.append)
    page.add_init_script(WATCH_PROGRESS)
    check(page, "filed.translate", tmp_path / "letters", "Or a whole folder")
    page.get_by_label("Language").fill("fr")
    assert "Sending 2 files: 100%" in shown
    page.get_by_role("button", name="Submit 2 jobs").click()

    expect(page.get_by_text("2 of 2 jobs ended")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download results").click()
    found = unzipped(download.value.path().read_bytes())
    assert (found["letters/may/Zoë-fr.txt"], found["letters/june/Zoë-fr.txt"]) == (b"MAY", b"JUNE")


def test_a_product_list_is_given_roles_then_mended(page, site, tmp_path):
    file = tmp_path / "stock.csv"
    for count, button in [("many", "Skip 1 row and submit 2 jobs"), ("3", "Submit 1 job")]:
        file.write_text(f"sku,count,Memory,Type\nx1,1,16GB,PC\nx2,{count},8GB,PC\nx3,2,,Mouse\n")
        check(page, "filed.product", file)
        page.get_by_label("Memory").select_option(label="My own data")
        page.get_by_role("button", name="Check again").click()
        page.get_by_role("button", name=button).click()
        page.wait_for_url("**/batches/*/")
    expect(page.get_by_text("2 rows had already run")).to_be_visible()
    skus = site.sql("SELECT args::json->>'sku' FROM shunter_job WHERE args ~ 'sku' ORDER BY id")
    assert skus == [("x1",), ("x3",), ("x2",)]


def test_the_form_keeps_its_file_after_a_question_and_its_start_after_going_back(page, site):
    page.goto(f"{site.url}/submit/filed.translate/")
    for label in ("Text", "Glossary (optional)"):
        file = {"name": f"{label[0]}.txt", "mimeType": "text/plain", "buffer": b"words"}
        page.get_by_label(label, exact=True).set_input_files(file)
    page.get_by_label("Deadline", exact=True).fill("1700")
    page.get_by_role("button", name="Submit job").click()
    expect(page.get_by_text("1700 is read as seconds")).to_be_visible()
    page.get_by_role("button", name="Submit job").click()
    expect(page.get_by_role("link", name="G.txt")).to_be_visible()

    page.get_by_role("link", name="Copy to a new job").click()
    page.get_by_label("Start", exact=True).fill("2090-01-31 09:00")
    page.get_by_role("button", name="Submit job").click()
    expect(page.get_by_role("link", name="G.txt")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Start", exact=True)).to_have_value("2090-01-31 09:00")
