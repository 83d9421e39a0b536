"""Types, groups, workers, the configuration, accounts, tokens and schedules."""

import re

import pytest

from shunter_jobs import access
from shunter_jobs.models import Account, Config, Job, JobType, Schedule, Token, WorkerGroup
from tests.monitoring import past

pytestmark = pytest.mark.django_db


@pytest.fixture
def ann(django_user_model):
    return django_user_model.objects.create(username="ann")


@pytest.fixture
def save(operator):
    """Submit a form, and give its errors."""

    def save(address, **fields):
        answer = operator.post(f"/admin/shunter/{address}/", fields)
        return {} if answer.status_code == 302 else answer.context["adminform"].form.errors

    return save


def test_pause_drain_and_reset_go_through_control(act, audited):
    past.job_type()
    worker, type = past.worker(), JobType.objects.get()
    act("jobtype", "pause", type)
    act("jobtype", "reset", type)
    act("workergroup", "pause", WorkerGroup.objects.get())
    act("worker", "drain", worker)
    assert JobType.objects.get().paused
    assert audited() == [
        "olga paused type report",
        "olga reset the estimates of report",
        "olga paused group default",
        "olga drained worker w1",
    ]


def test_a_type_is_granted_and_withdrawn_by_name(operator, save, ann, audited):
    past.job_type()
    assert "No user signs in as bob" in str(save("jobtype/report/change", users="ann\nbob"))
    save("jobtype/report/change", users=" ann\r\n\r\n")
    assert access.types_of(ann).exists()
    assert "ann</textarea>" in operator.get("/admin/shunter/jobtype/report/change/").text
    save("jobtype/report/change", users="")
    assert not access.types_of(ann).exists()
    assert audited() == ["olga granted type report to ann", "olga withdrew type report from ann"]


def test_the_configuration_takes_only_what_the_scheduler_can_use(save, settings, audited):
    def errors(**changes):
        fields = {"policy": "edf", "w1": 1, "w2": 1, "w3": 1, "waiting_quota": 200_000}
        return set(save("config/1/change", **fields | changes))

    bad = {"policy": "custom", "w1": -1, "w2": "nan", "w3": "inf", "retention_days": -1}
    assert errors(**bad) == bad.keys()
    assert errors(retention_days=30) == set()
    assert (Config.current().policy, Config.current().retention_days) == ("edf", 30)
    assert "olga changed the retention days from none to 30.0" in audited()
    settings.SHUNTER_WEIGHT_FUNCTION = "shop.weigh"
    assert errors(policy="custom") == set()


def test_a_quota_is_set_and_a_bad_zone_refused(save, ann, audited):
    assert set(save("account/add", user="bob", time_zone="Mars/Base")) == {"user", "time_zone"}
    assert not save("account/add", user="ann", waiting_quota=10)
    assert set(save("account/add", user="ann")) == {"user"}
    assert not save(f"account/{ann.pk}/change", waiting_quota=2_000, time_zone="Asia/Tokyo")
    assert Account.objects.get().waiting_quota == 2_000
    assert audited()[-1] == "olga set the quota of ann to 2,000"


def test_a_token_is_shown_once_and_can_be_revoked(operator, act, save, ann, admin_user, audited):
    page = operator.post("/admin/shunter/token/add/", {"user": "ann", "name": "ci"})
    [secret] = re.findall(r">(shunter_[\w-]+)<", page.text)
    assert Token.user_of(secret) == ann
    assert secret not in operator.get("/admin/shunter/token/").text + str(page.cookies)
    assert "Only a superuser" in str(save("token/add", user=admin_user.username, name="x"))
    act("token", "revoke", Token.objects.get())
    assert Token.user_of(secret) is None
    assert audited() == ["olga made the token ci for ann", "olga revoked the token ci of ann"]


def test_changes_to_users_and_their_groups_are_recorded(admin_client, audited):
    admin_client.post("/admin/auth/group/add/", {"name": "analysts"})
    assert audited() == ["admin added the group analysts"]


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
