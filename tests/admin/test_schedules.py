import pytest
from django.utils import timezone

from shunter_jobs.models import Job, Schedule
from shunter_jobs.services import schedules
from tests.monitoring import past

pytestmark = pytest.mark.django_db


def test_a_schedule_is_checked_when_saved(save, ann):
    past.job_type()
    good = {"name": "nightly", "type": "report", "cron": "0 6 * * *"}
    bad = {"cron": "daily", "time_zone": "Paris", "args": "[1]", "options": '{"priority": 99}'}
    assert save("schedule/add", **good | bad).keys() == bad.keys()
    assert "year" in str(save("schedule/add", **good, args='{"year": 1}'))
    assert "grant it" in str(save("schedule/add", **good, owner="ann"))
    assert not save("schedule/add", **good, options='{"deadline": "3h"}')
    schedule = Schedule.objects.get()
    assert (schedule.next_at.hour, schedule.options) == (6, {"deadline": 10_800})
    assert not save(f"schedule/{schedule.pk}/change", **good, time_zone="Asia/Tokyo")
    assert Schedule.objects.get().next_at.hour == 21


def test_a_schedule_from_code_is_only_run_paused_and_resumed(operator, act):
    past.job_type()
    fields = {"name": "nightly", "type": "report", "cron": "0 6 * * *", "from_code": True}
    schedule = Schedule.objects.create(**fields, next_at=past.ago(days=3))
    for verb in ("change", "delete"):
        address = f"/admin/shunter/schedule/{schedule.pk}/{verb}/"
        assert operator.post(address, fields).status_code == 403
    for action in ("run_now", "pause", "resume"):
        act("schedule", action, schedule)
    schedule.refresh_from_db()
    assert schedule.last_job == Job.objects.get()
    assert schedule.next_at > past.ago(seconds=0)


@pytest.mark.parametrize(
    "options", ['{"idempotency_key": "a"}', '{"deadline": "2099-01-31T09:00"}']
)
def test_an_option_that_suits_one_job_is_refused(save, options):
    past.job_type()
    errors = save("schedule/add", name="nightly", type="report", cron="0 6 * * *", options=options)
    assert "suits one job" in str(errors["options"])


@pytest.mark.parametrize("field", ["args", "options"])
@pytest.mark.parametrize(
    "value",
    ["NaN", "1e999", r'"\ud800"', "9" * 5_000],
    ids=["nan", "infinite", "surrogate", "long"],
)
def test_json_that_cannot_be_kept_as_written_is_refused(save, field, value):
    past.job_type()
    fields = {"name": "nightly", "type": "report", "cron": "0 6 * * *"}
    errors = save("schedule/add", **fields, **{field: f'{{"month": {value}}}'})
    assert "is not JSON" in str(errors[field])


@pytest.mark.parametrize("depth", [100, 5_000])
def test_arguments_that_are_nested_too_deep_are_refused(save, depth):
    past.job_type()
    fields = {"name": "nightly", "type": "report", "cron": "0 6 * * *"}
    errors = str(save("schedule/add", **fields, args=f'{{"month": {"[" * depth}{"]" * depth}}}'))
    # The depth at which the parser itself gives up depends on the version of Python.
    assert "nested deeper" in errors or "recursion depth" in errors


def test_a_schedule_that_is_held_up_says_so(operator):
    job = past.waiting("rejected", reason="needs 1 TiB")
    Schedule.objects.create(name="nightly", cron="0 1 * * *", type="report", last_job=job)
    schedules.fire(timezone.now())
    page = operator.get("/admin/shunter/schedule/").text
    assert (">held<" in page, "needs 1 TiB" in page) == (True, True)
