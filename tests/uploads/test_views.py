from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from shunter_jobs.maintenance import unused_files
from shunter_jobs.models import Batch, Job
from shunter_jobs.models.uploads import Upload


@pytest.fixture
def send(client, user):
    client.force_login(user)

    def preview_address(content, name="jobs.csv"):
        file = SimpleUploadedFile(name, content.encode())
        return client.post("/upload/", {"type": "filed.product", "file": file}).url

    return preview_address


def test_a_double_click_makes_one_batch_and_leaves_no_file(client, send):
    address = send("sku\na\nb\n")
    stored = Upload.objects.get().file.name
    assert "2 jobs are ready" in client.get(address).text
    assert not Job.objects.exists()
    assert client.post(address).url == client.post(address).url
    assert list(Batch.objects.values_list("name", "total", "notify")) == [("jobs.csv", 2, True)]
    assert not default_storage.exists(stored)


def test_a_repeated_upload_asks_first(client, send):
    client.post(send("sku\na\n"))
    address = send("sku\na\n")
    assert "already submitted" in client.get(address).text
    client.post(address, {"again": ""})
    assert Job.objects.count() == 2


def test_bad_rows_are_skipped_only_by_choice_and_markup_stays_text(client, send):
    address = send("sku,count,<i>\n<b>,1,\nc,<u>,\n", "<s>.csv")
    page = client.get(address).text
    assert all(f"<{tag}>" not in page and f"&lt;{tag}&gt;" in page for tag in "ibus")
    assert client.post(address).status_code == 400
    assert not Job.objects.exists()
    client.post(address, {"skip_bad": ""})
    assert Job.objects.get().args["sku"] == "<b>"


def test_files_and_exports_are_their_owners(client, send):
    batch_page = client.post(send("sku\na\n")).url
    address = send("sku\nb\n")
    assert client.get(f"{batch_page}export.csv").status_code == 200
    client.force_login(User.objects.create(username="other"))
    assert client.get(f"{batch_page}export.csv").status_code == 404
    assert client.post(address).status_code == 404
    assert client.get("/upload/template/?type=filed.secret").status_code == 400


def test_abandoned_files_are_removed(client, send):
    address = send("sku\na\n")
    stored = Upload.objects.get().file.name
    Upload.objects.update(created_at=timezone.now() - timedelta(days=2))
    recent = send("sku\nb\n")
    unused_files.remove_abandoned_uploads()
    assert not default_storage.exists(stored)
    assert [client.get(each).status_code for each in (address, recent)] == [404, 200]


def test_an_oversized_file_is_refused_unread_and_a_forged_form_too(user):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(user)
    assert browser.post("/upload/").status_code == 403
    refused = browser.post("/upload/", CONTENT_LENGTH=str(2**31))
    assert "over the limit of 100 MiB" in browser.get(refused.url).text


def test_the_pages_tell_of_skipped_rows_and_of_those_that_already_ran(client, send):
    page = client.post(send("sku,count\na,1\nb,x\n"), {"skip_bad": ""}, follow=True)
    assert "1 row skipped" in page.text
    Job.objects.update(state="succeeded", finished_at=timezone.now())
    Batch.objects.update(finished_at=timezone.now())
    assert ">1 skipped<" in client.get("/batches/").text
    address = send("sku,count\na,1\nb,2\n")
    assert "1 row already ran" in client.get(address).text
    assert "1 row had already run" in client.post(address, follow=True).text
    assert Job.objects.count() == 2
