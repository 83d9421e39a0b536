"""Who may store, name and download files, and when they go."""

import io
import json
from datetime import timedelta
from pathlib import Path

import pytest
from botocore.response import StreamingBody
from django.db import transaction
from django.db.models.functions import Now
from django.http import FileResponse
from django.test import Client
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter import InvalidInput, limits
from shunter.protocol.references import safe_name
from shunter_jobs.maintenance import retention, unused_files
from shunter_jobs.models import Config, Job, Schedule
from shunter_jobs.models.files import FileUse, StoredFile
from shunter_jobs.services import job_types
from shunter_jobs.services.files import encryption, storage, uses
from shunter_jobs.services.uploads import previews
from tests.api.conftest import Caller
from tests.workloads import filing


class Owner(Caller):
    def store(self, content=b"text", name="a.txt", status=None):
        return self("POST", f"files?name={name}", content, status)

    def shout(self, reference, status=None):
        return self(
            "POST", "jobs", {"type": filing.shout.name, "args": {"text": reference}}, status
        )

    def request(self, method, path, **more):
        headers = {"Authorization": f"Bearer {self.token}"}
        return Client().generic(method, f"/api/v1/{path}", headers=headers, **more)


@pytest.fixture
def kept(db, settings, tmp_path):
    """Gives the contents of the storage."""
    settings.MEDIA_ROOT = tmp_path
    job_types.register([filing.shout.spec, filing.gather.spec])
    return lambda: sorted(path.read_bytes() for path in tmp_path.glob("shunter/files/*/*"))


@pytest.fixture
def ann(kept):
    return Owner("ann")


def a_day_passes():
    StoredFile.objects.exclude(review_at=None).update(review_at=Now())
    unused_files.remove_unused_files()


def test_a_projects_storage_holds_nothing_that_can_be_read(ann, kept, settings, tmp_path):
    old = ann.store(b"plain")["$file"]
    del settings.SHUNTER_STORAGE_IS_PRIVATE
    secret = b"".join(b"salary %d\n" % number for number in range(20_000))
    new = ann.store(secret)["$file"]
    upload = previews.keep(io.BytesIO(secret), "a.csv", StoredFile.objects.get(id=new).owner)
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert [b"salary" in each for each in stored if len(each) == len(secret)] == [False, False]
    for id, content in (old, b"plain"), (new, secret):
        assert ann.request("GET", f"files/{id}").getvalue() == content
    with previews.opened(upload) as source:
        for place in (100_003, 17, len(secret) - 5):
            source.seek(place)
            assert source.read(40) == secret[place : place + 40]


def test_an_encrypted_file_is_read_from_a_stream_that_cannot_seek():
    key, content = "ab" * 32, bytes(range(256)) * 1_000
    stored = encryption.through(key, io.BytesIO(content)).read()
    stream = encryption.through(key, StreamingBody(io.BytesIO(stored), len(stored)))  # as S3's
    assert FileResponse(stream).getvalue() == content != stored


def test_only_the_owner_and_staff_download_and_only_as_an_attachment(ann):
    id = ann.store(b"<script>", "..%2F%22x%0D%0A.html")["$file"]
    bob, staff = Owner("bob"), Owner("staff", staff=True)
    for caller, status in [(ann, 200), (staff, 200), (bob, 404)]:
        browser = Client()
        browser.force_login(caller.user)
        for response in (browser.get(f"/files/{id}/"), caller.request("GET", f"files/{id}")):
            assert response.status_code == status
            if status == 200:
                assert b"".join(response.streaming_content) == b"<script>"
                assert response["Content-Disposition"] == 'attachment; filename="_x__.html"'
                assert response["Content-Type"] == "application/octet-stream"
                assert response["X-Content-Type-Options"] == "nosniff"
    assert Client().get(f"/files/{id}/").status_code == 302
    assert Client().get(f"/api/v1/files/{id}").status_code == 401


def test_another_users_file_cannot_be_named_however_it_is_spelled(ann):
    bob, reference = Owner("bob"), ann.store()
    assert "There is no file" in bob.shout(reference, 400)["message"]
    body = json.dumps({"type": filing.shout.name, "args": [{"text": reference}]})
    escaped = body.replace("$", "\\u0024").encode()
    assert "There is no file" in bob("POST", "batches", escaped, 400)["message"]
    assert not Job.objects.exists()
    assert bob.store() != reference  # The same bytes do not give away who else has them.


@pytest.mark.parametrize("change", [{"size": 1}, {"size": 10**400}, {"name": "b"}, {"$file": "\0"}])
def test_a_reference_cannot_misstate_its_file(ann, change):
    ann.shout(ann.store() | change, 400)
    assert not Job.objects.exists()


def test_text_is_never_read_as_a_path_on_the_site(ann):
    body = {"type": filing.shout.name, "text": {"text": __file__}}
    assert "not a stored file" in ann("POST", "jobs", body, 400)["message"]
    assert "stored file" in ann.shout(__file__, 400)["message"]


def test_limits_refuse_by_the_stated_length(ann, kept, monkeypatch):
    too_long = ann.request("POST", "files?name=a", CONTENT_LENGTH=str(limits.FILE_BYTES + 1))
    assert (too_long.status_code, kept()) == (413, [])
    monkeypatch.setattr(limits, "UNUSED_FILE_BYTES", 6)
    reference = ann.store(b"four")
    assert "no job names" in ann.store(b"more", status=403)["message"]
    ann.shout(reference)
    ann.store(b"more")


def test_an_upload_that_is_cut_short_stores_nothing(kept):
    with pytest.raises(InvalidInput, match="cut short"):
        storage.store(io.BytesIO(b"half"), 8, "a", None)
    assert (kept(), StoredFile.objects.count()) == ([], 0)


def test_storing_again_keeps_one_copy_and_mends_a_lost_one(ann, kept, settings):
    reference = ann.store()
    assert (ann.store(), kept()) == (reference, [b"text"])
    Path(settings.MEDIA_ROOT, StoredFile.objects.get().location).unlink()
    assert "missing" in ann("GET", f"files/{reference['$file']}", status=404)["message"]
    assert (ann.store(), kept()) == (reference, [b"text"])


def test_a_file_that_no_job_names_goes_after_a_day(ann, kept):
    unused = ann.store(b"unused")
    ann.shout(ann.store(b"used"))
    unused_files.remove_unused_files()
    assert kept() == [b"unused", b"used"]
    a_day_passes()
    assert kept() == [b"used"]
    assert "removed after a day" in ann.shout(unused, 400)["message"]


def test_what_an_attempt_stored_stays_only_while_its_job_is_unfinished(ann, kept):
    job = ann.shout(ann.store(b"input"))["id"]
    uses.add(FileUse.Role.DRAFT, [(job, [ann.store(b"draft")])])
    a_day_passes()
    assert kept() == [b"draft", b"input"]
    ann("POST", f"jobs/{job}/cancel")
    a_day_passes()
    assert kept() == [b"input"]


def test_a_file_goes_with_the_last_job_that_names_it(ann, kept):
    reference = ann.store()
    jobs = [ann.shout(reference)["id"] for _ in range(2)]
    a_day_passes()
    Config.objects.update_or_create(pk=Config.current().pk, defaults={"retention_days": 1})
    long_ago = Now() - timedelta(days=2)
    for job, left in zip(jobs, [[b"text"], []], strict=True):
        Job.objects.filter(id=job).update(state="failed", created_at=long_ago, finished_at=long_ago)
        retention.Pruner().prune()
        unused_files.remove_unused_files()
        assert not Job.objects.filter(id=job).exists()
        assert kept() == left


def test_a_file_stays_while_a_schedule_names_it(ann, kept):
    schedule = Schedule.objects.create(
        name="monthly", cron="0 6 1 * *", type=filing.shout.name, args={"text": ann.store()}
    )
    a_day_passes()
    assert kept() == [b"text"]
    schedule.delete()
    a_day_passes()
    assert kept() == []


def test_a_schedule_names_only_files_that_its_runs_may_use(ann, admin_client):
    def save(reference):
        fields = {"name": "monthly", "cron": "0 6 1 * *", "type": filing.shout.name, "owner": "ann"}
        args = json.dumps({"text": reference})
        return admin_client.post("/admin/shunter/schedule/add/", {**fields, "args": args})

    assert "There is no file" in save(Owner("bob").store()).text
    assert save(ann.store()).status_code == 302


def test_the_bytes_of_a_rolled_back_file_are_removed(ann, kept, monkeypatch):
    ann.store(b"committed")
    with transaction.atomic():
        storage.store(io.BytesIO(b"undone"), 6, "a", None)
        transaction.set_rollback(True)
    unused_files.remove_stray_bytes()
    assert kept() == [b"committed", b"undone"]  # Its transaction could still be open.
    monkeypatch.setattr(storage, "UNUSED_FOR", timedelta(seconds=-5))
    unused_files.remove_stray_bytes()
    assert kept() == [b"committed"]


@settings(derandomize=True, max_examples=300)
@given(st.text(st.characters() | st.sampled_from("./\\ \0\udc80é")), st.integers(1, 80))
def test_any_name_becomes_one_safe_name(text, repeats):
    name = safe_name(text * repeats)
    assert Path("folder", name).parent == Path("folder")
    assert name not in ("", ".", "..")
    assert len(name.encode()) <= limits.NAME_LENGTH
    assert safe_name(name) == name
