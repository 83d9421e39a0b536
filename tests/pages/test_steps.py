"""A durable job's page. `browser/test_durable_jobs.py` has a real job behind it."""

from datetime import timedelta

import pytest
from django.utils import timezone

from shunter_jobs.models import Event, Step
from shunter_jobs.web.pages import steps
from tests.pages import rows

MARKUP = "\"'><blink x=1>"


@pytest.fixture
def owner(client, django_user_model):
    client.force_login(user := django_user_model.objects.create(username="ann"))
    return user


def step(job, kind="step", name="clean", seconds=2, **fields):
    now, key = timezone.now(), job.steps.count()
    times = {"started_at": now - timedelta(seconds=seconds), "finished_at": now}
    return Step.objects.create(
        job=job, key=key, kind=kind, name=name, attempt=1, serial=key, **times | fields
    )


def test_steps_are_listed_with_their_times_as_text_a_page_at_a_time(client, owner, monkeypatch):
    monkeypatch.setattr(steps, "STEPS_SHOWN", 3)
    job = rows.job(owner, "new")
    step(job, name="first_of_all", seconds=90)
    step(job, name=MARKUP, value={MARKUP: MARKUP})
    step(job, error=MARKUP)
    step(job, "event", MARKUP, finished_at=None)
    Event.objects.create(job=job, name=f"early {MARKUP}", value=1, sent_by=MARKUP)
    latest = client.get(f"/jobs/{job.pk}/")
    assert "<blink" not in latest.text
    assert ("not yet taken" in latest.text, "first_of_all" in latest.text) == (True, False)
    earlier = client.get(f"/jobs/{job.pk}/", {"steps": latest.context["journal"].earlier})
    [row] = earlier.context["journal"].rows
    assert (row.title, row.seconds) == ("first_of_all", 90)


@pytest.mark.parametrize(
    ("typed", "value"), [('{"ok": true}', {"ok": True}), ("go\r\non", "go\non"), (" ", None)]
)
def test_a_wait_is_answered_once(client, owner, typed, value):
    job = rows.job(owner, "new")
    url = f"/jobs/{job.pk}/answer/{step(job, 'event', 'approval', finished_at=None).pk}/"
    assert url in client.get(f"/jobs/{job.pk}/").text
    assert client.post(url, {"value": '{"ok": tru'}).status_code == 400
    assert [client.post(url, {"value": typed}).status_code for _ in range(2)] == [302, 409]
    assert [(each.name, each.value) for each in job.events.all()] == [("approval", value)]
    assert url not in client.get(f"/jobs/{job.pk}/").text


def test_only_an_open_wait_of_ones_own_job_is_answered(client, owner, admin_user):
    own, foreign = rows.job(owner, "new"), rows.job(admin_user, "new")
    timed_out = step(own, "event", "approval", error="timed out")
    step(own, "event", "approval", finished_at=None)
    others = step(foreign, "event", "approval", finished_at=None)
    for job, wait, status in (own, timed_out, 409), (foreign, others, 404), (own, others, 404):
        assert client.post(f"/jobs/{job.pk}/answer/{wait.pk}/").status_code == status
    assert not Event.objects.exists()
