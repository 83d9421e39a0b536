import json
from datetime import timedelta
from urllib.parse import quote

import pytest
from django.db import connection
from django.db.models.functions import Now
from django.test import Client
from django.test.utils import CaptureQueriesContext

from shunter_jobs.models import Batch, Config, Dependency, Job, LogPiece
from shunter_jobs.queries import records
from shunter_jobs.store import job_rows
from shunter_jobs.web import long_requests
from shunter_scheduler.forecast.snapshot import Alike, kind
from shunter_scheduler.policies import Candidate
from tests.pages import rows


def ids(caller, query=""):
    return [job["id"] for job in caller("GET", f"jobs?{query}")["items"]]


def test_pages_neither_skip_nor_repeat_while_jobs_arrive(user):
    user.submit_many(7)
    expected, seen, cursor = ids(user), [], ""
    while cursor is not None:
        page = user("GET", f"jobs?limit=3&cursor={cursor}")
        seen += [job["id"] for job in page["items"]]
        cursor = page["next"]
        user.submit()
    assert seen == expected == sorted(expected, reverse=True)


@pytest.mark.parametrize(("saved", "listed"), [(None, [1, 2, 3]), (1.0, [2, 3])])
def test_a_job_that_saves_progress_lists_its_last_attempts(user, monkeypatch, saved, listed):
    monkeypatch.setattr("shunter.limits.ATTEMPTS_LISTED", 2)
    job = Job.objects.get(id=user.submit())
    job.saved_seconds = saved
    for _ in range(3):
        rows.attempt(job)
    assert [each["number"] for each in user("GET", f"jobs/{job.pk}")["attempts"]] == listed


def test_a_page_of_large_jobs_is_cut_short(user, monkeypatch):
    monkeypatch.setattr(records, "PAGE_BYTES", 10)
    first = user("GET", f"batches/{user.submit_many(3)}/results")
    assert len(first["items"]) == 2
    assert first["next"] == str(first["items"][-1]["id"])


def test_each_filter_narrows_the_list(staff):
    old, later, grouped = staff.submit(), staff.submit(start_at="1h"), staff.submit(group="gpu")
    Job.objects.filter(id=old).update(created_at=Now() - timedelta(days=1))
    echo = staff("POST", "jobs", {"type": "everyday.echo", "args": {"value": "100% Café"}})["id"]
    batch = staff.submit_many(2)

    assert ids(staff, f"ids={old},{later}&ids={echo}") == [echo, later, old]
    assert ids(staff, "state=NEW,failed") == [later]
    assert ids(staff, "type=everyday.echo") == ids(staff, "search=0%25 caf") == [echo]
    assert ids(staff, "group=gpu") == [grouped]
    assert len(ids(staff, f"batch={batch}")) == 2
    assert set(ids(staff)) - set(ids(staff, "since=2h")) == {old}


@pytest.mark.parametrize(
    "query", ["state=done", "since=then", "limit=0", "cursor=x", "search=%00", "status=new"]
)
def test_a_bad_filter_is_refused_rather_than_ignored(user, query):
    assert query.partition("=")[0] in user("GET", f"jobs?{query}", status=400)["message"]


@pytest.mark.parametrize("path", ["jobs", "batches"])
def test_a_list_takes_a_fixed_number_of_queries(user, path):
    def queries():
        user.submit_many(5)
        with CaptureQueriesContext(connection) as captured:
            user("GET", path)
        return len(captured)

    assert queries() == queries() == queries()


def test_a_log_is_read_in_order_and_goes_on_from_its_cursor(user):
    job_id = user.submit()
    for position, text in [(1, "b"), (0, "a")]:
        LogPiece.objects.create(job_id=job_id, attempt=1, position=position, text=text)
    page = user("GET", f"jobs/{job_id}/logs")
    assert ([piece["text"] for piece in page["items"]], page["finished"]) == (["a", "b"], False)

    user("POST", f"jobs/{job_id}/cancel")
    page = user("GET", f"jobs/{job_id}/logs?cursor={page['next']}&timeout=25")
    assert (page["items"], page["finished"]) == ([], True)


@pytest.mark.parametrize(
    "call",
    [
        *(f"GET jobs/{{job}}{end}" for end in ("", "/wait?timeout=0", "/why", "/logs")),
        *(f"GET batches/{{batch}}{end}" for end in ("", "/wait?timeout=0", "/results")),
        "PATCH jobs/{job}",
        "POST jobs/{job}/cancel",
        "POST batches/{batch}/cancel",
        "POST batches/{batch}/retry",
    ],
)
def test_another_users_job_does_not_exist(user, other, staff, call):
    method, path = call.format(job=user.submit(), batch=user.submit_many(1)).split()
    assert other(method, path, {"priority": 1}, 404)["code"] == "not_found"
    assert user(method, path, {"priority": 1})
    assert staff(method, path, {"priority": 1})


def test_lists_and_bulk_actions_keep_to_ones_own_jobs(user, other):
    user.submit_many(2)
    assert other("GET", "jobs")["items"] == other("GET", "batches")["items"] == []
    assert other("POST", "jobs/cancel", {"all": True}) == {"count": 0}
    assert user("POST", "jobs/cancel", {"all": True}) == {"count": 2}
    assert user("POST", "jobs/retry", {"state": "cancelled"}) == {"count": 2}


@pytest.mark.parametrize("selection", [{}, {"ids": []}, {"state": "queued", "type": " "}])
def test_an_empty_filter_does_not_select_everything(user, selection):
    job_id = user.submit()
    user("POST", "jobs/cancel", selection, 400)
    assert ids(user, "state=queued") == [job_id]


def test_the_docs_page_loads_nothing_from_other_hosts(client):
    page = client.get("/api/v1/docs").text
    assert "swagger-ui-bundle.js" in page
    assert "://" not in page


def test_a_search_looks_at_a_bounded_stretch_and_says_where_to_go_on(user, narrow_window):
    narrow_window(3)
    ids = [user.submit(a) for a in (777, 1, 1, 1, 777, 1, 1)]
    pages = [user("GET", "jobs?search=777")]
    while pages[-1]["next"]:
        pages.append(user("GET", f"jobs?search=777&cursor={pages[-1]['next']}"))
    found = [([job["id"] for job in page["items"]], page["partial"]) for page in pages]
    assert found == [([ids[4]], True), ([], True), ([ids[0]], False)]


@pytest.mark.parametrize("text", ["Café", "東京 😀", 'say "hi"', r"C:\users\u0041", "a/b"])
def test_a_search_finds_text_however_json_spells_it(user, text):
    body = json.dumps({"type": "everyday.echo", "args": {"value": text}}).replace("/", r"\/")
    job_id = user("POST", "jobs", body.encode())["id"]
    user.submit()
    assert ids(user, f"search={quote(text)}") == [job_id]
    assert user("GET", f"jobs/{job_id}")["args"] == {"value": text}


def test_why_says_how_the_weight_came_about(user):
    job = Job.objects.get(id=user.submit())
    head = Candidate(job.type, None, 5, 1, 1, 1, 1, 0, None)
    profile = job_rows.scheduler_jobs([job.pk])[job.pk].profile
    rows.lead(alikes=[Alike(head, 2.5)], kinds={kind(profile, False): 0})
    policy, weight = user("GET", f"jobs/{job.pk}/why")["weight"]
    assert (policy, weight["value"]) == ({"name": "Policy", "value": "custom"}, "2.5")


def test_records_say_until_when_they_are_kept(user):
    alone, batch = rows.job(user.user, "failed"), rows.batch(user.user, "succeeded")

    def kept():
        jobs = user("GET", "jobs")["items"]
        return [each["kept_until"] for each in (user("GET", f"batches/{batch.pk}"), *jobs)]

    assert kept() == [None, None, None]
    config = Config.current()
    config.retention_days = 2
    config.save()
    own, of_batch = (records.timestamp(alone.finished_at + timedelta(days)) for days in (2, 3))
    assert kept() == [None, None, own]
    Batch.objects.update(finished_at=alone.finished_at + timedelta(1))
    assert kept() == [of_batch, of_batch, own]


def test_a_wait_past_the_limit_is_told_to_come_back(user, monkeypatch):
    monkeypatch.setattr(long_requests, "MOST_POLLS", 0)
    headers = {"Authorization": f"Bearer {user.token}"}
    response = Client().get(f"/api/v1/jobs/{user.submit()}/wait", headers=headers)
    assert (response.status_code, response["Retry-After"]) == (200, "1")


def test_the_children_that_a_durable_job_waits_for_are_not_its_parents(user):
    job = user.submit(after=(parent := user.submit()))
    Dependency.objects.create(job_id=job, parent_id=user.submit(), must_succeed=False, step=1)
    assert [each["job"] for each in user("GET", f"jobs/{job}/dependencies")["items"]] == [parent]
