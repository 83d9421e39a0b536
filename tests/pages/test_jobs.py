from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from shunter_jobs.models import Grant, Job, Leader
from shunter_jobs.store import sql, trees
from shunter_jobs.templatetags.shunter import ago
from tests.harness.reading import rows_read, start_afresh
from tests.monitoring import past
from tests.pages import rows


@pytest.mark.parametrize(
    ("state", "live"), [("queued", True), ("rejected", True), ("failed", False)]
)
def test_a_job_is_refreshed_until_it_ends(owner, state, live):
    part = owner.get(f"/jobs/{rows.job(owner.user, state).pk}/", headers={"HX-Request": "true"})
    assert ("data-every" in part.text, "<html" in part.text) == (live, False)


def test_the_timeline_runs_from_the_past_into_the_forecast(owner):
    job = rows.running(owner.user, deadline=timezone.now() + timedelta(minutes=5))
    rows.attempt(job)
    Grant.objects.update(granted_at=timezone.now())
    rows.lead(seconds={job.type: 600})
    events = owner.get(f"/jobs/{job.pk}/").context["timeline"]
    assert [(event.title, event.tone) for event in events] == [
        ("Submitted", ""),
        ("Started", "running"),
        ("Raised an error", "failed"),
        ("Started", "running"),
        ("Deadline", "warn"),
        ("Expected to finish", ""),
    ]


def test_a_long_log_shows_its_end_and_downloads_whole(owner):
    job = rows.job(owner.user, "failed")
    text = "first line\n" + "." * 60_000 + "\x1b[31mlast line"
    rows.attempt(job)
    job.log.update(text=text)
    page = owner.get(f"/jobs/{job.pk}/").text
    assert ("first line" in page, ".last line" in page) == (False, True)
    download = owner.get(f"/jobs/{job.pk}/log/1/")
    assert (download.text, download["Content-Disposition"][:10]) == (text, "attachment")


def test_a_running_jobs_page_says_why_it_has_not_ended(owner):
    def reason():
        return owner.get(f"/jobs/{job.pk}/").context["answer"].reason

    job = rows.running(owner.user, "w1")
    assert "when last heard of; no dispatcher is running" in reason()
    rows.lead()
    assert reason() == "running on worker w1"
    Grant.objects.update(granted_at=timezone.now() - timedelta(hours=2))
    assert reason() == "running on worker w1 for 2h, though 1s was expected"
    Leader.objects.update(hears_broker=False)
    assert reason().endswith("cannot reach RabbitMQ")


def test_a_parents_page_follows_its_descendants_to_their_end(owner):
    parent = rows.job(owner.user, "succeeded")
    report = rows.job(owner.user, parent=rows.job(owner.user, "succeeded", parent=parent))
    page = owner.get(f"/jobs/{parent.pk}/", headers={"HX-Request": "true"}).text
    assert "data-every" in page
    assert "1 of 2 follow-up jobs ended" in page

    Job.objects.filter(pk=report.pk).update(state="failed", finished_at=Now(), error="No printer")
    page = owner.get(f"/jobs/{parent.pk}/", headers={"HX-Request": "true"}).text
    assert "data-every" not in page
    assert "1 follow-up job failed" in page
    assert f"{report} (everyday.add)</a> failed: No printer" in page


def test_a_walk_reads_each_descendant_once_whatever_postgres_expects(owner):
    start_afresh()
    root = rows.job(owner.user, "succeeded")
    child = past.waiting(count=2_000, parent=root)
    rows.job(owner.user, "failed", parent=child)
    sql.run("ANALYZE shunter_job")
    before = rows_read()
    assert trees.of_jobs([root.pk])[root.pk].total == 2_001
    assert rows_read() - before < 2_100
    assert sql.run("SHOW enable_seqscan") == [("on",)]


@pytest.mark.parametrize(
    ("fields", "at_risk"),
    [
        ({"state": "new", "start_at": timezone.now() + timedelta(days=2)}, True),
        ({"state": "new", "start_at": timezone.now() + timedelta(hours=5)}, False),
        ({"state": "rejected"}, True),
        ({"group": "offline"}, True),
        ({}, False),
    ],
)
def test_a_deadline_is_at_risk_if_the_job_has_no_way_to_meet_it(owner, fields, at_risk):
    job = rows.job(owner.user, deadline=timezone.now() + timedelta(days=1), **fields)
    rows.lead(online={"default": None})
    assert ("Its deadline is at risk" in owner.get(f"/jobs/{job.pk}/").text) == at_risk


@pytest.mark.parametrize(
    ("seconds", "text"), [(7_080, "in 1h 58m"), (-1_790, "30m ago"), (52_000, "in 14h")]
)
def test_a_time_from_now_is_rounded_and_never_cut(seconds, text):
    assert f">{text}<" in ago(timezone.now() + timedelta(seconds=seconds))
