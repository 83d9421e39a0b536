from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from shunter.protocol.spec import ScheduleSpec, TypeSpec
from shunter_jobs.models import Alert, Job, Schedule
from shunter_jobs.services import job_types, schedules

NEW_YORK = ZoneInfo("America/New_York")
NOON = datetime(2027, 6, 1, 12, tzinfo=UTC)


def declare(start, **crons):
    declared = tuple(
        ScheduleSpec(name=name, cron=cron, zone=NEW_YORK.key, arguments={"name": name})
        for name, cron in crons.items()
    )
    spec = TypeSpec(name="sync", schema={"type": "object"}, schedules=declared)
    job_types.register([spec])
    schedules.declare([spec])
    for schedule in Schedule.objects.all():
        schedule.next_at = schedules.next_run(schedule, start - timedelta(seconds=1))
        schedule.save()


def end_all():
    Job.objects.filter(finished_at=None).update(state="succeeded", finished_at=Now())


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("day", "hours"), [((2027, 3, 14), 23), ((2027, 11, 7), 25)])
def test_each_due_time_gives_one_job_through_a_clock_change_and_two_dispatchers(day, hours):
    start = datetime(*day, tzinfo=NEW_YORK).astimezone(UTC)
    declare(start, hourly="0 * * * *", early="30 1 * * *", late="30 2 * * *")

    def fire(now):
        schedules.fire(now)
        connection.close()

    with ThreadPoolExecutor(2) as dispatchers:
        for half_hours in range(2 * hours):
            now = start + timedelta(minutes=30 * half_hours)
            with transaction.atomic():  # one dies before its commit
                schedules.fire(now)
                transaction.set_rollback(True)
            list(dispatchers.map(fire, [now, now]))
            end_all()
    runs = Counter(job.args["name"] for job in Job.objects.all())
    assert runs == {"hourly": hours, "early": 1, "late": 1}


@pytest.mark.django_db
def test_runs_missed_in_downtime_become_one():
    declare(NOON, hourly="0 * * * *")
    for _ in range(2):
        schedules.fire(NOON + timedelta(hours=5, minutes=10))
        end_all()
    assert Job.objects.count() == 1
    assert Schedule.objects.get().next_at == NOON + timedelta(hours=6)


@pytest.mark.django_db
def test_a_run_waits_for_the_one_before_it():
    declare(NOON, hourly="0 * * * *")
    schedules.fire(NOON)
    schedules.fire(NOON + timedelta(hours=1))
    assert Job.objects.count() == 1
    end_all()
    schedules.fire(NOON + timedelta(hours=1, minutes=20))
    assert Job.objects.count() == 2


@pytest.mark.django_db
def test_a_schedule_that_cannot_submit_alerts_and_stops_no_other():
    declare(NOON, broken="0 * * * *", sound="0 * * * *")
    Schedule.objects.filter(name="broken").update(type="gone")
    schedules.fire(NOON)
    assert [job.args for job in Job.objects.all()] == [{"name": "sound"}]
    assert "Unknown job type" in Alert.objects.get().message


@pytest.mark.django_db
def test_new_code_replaces_the_schedules_of_old_code_but_not_an_operators():
    Schedule.objects.create(name="by hand", cron="0 0 * * *", type="sync")
    declare(NOON, old="0 * * * *", kept="0 * * * *")
    Schedule.objects.filter(name="kept").update(paused=True)
    declare(NOON, kept="5 * * * *")
    assert set(Schedule.objects.values_list("name", "cron", "paused")) == {
        ("by hand", "0 0 * * *", False),
        ("kept", "5 * * * *", True),
    }


@pytest.mark.django_db
def test_code_does_not_take_the_name_of_an_operators_schedule():
    Schedule.objects.create(name="nightly", cron="0 0 * * *", type="backup")
    declare(NOON, nightly="0 * * * *")
    assert Schedule.objects.values_list("type", "cron").get() == ("backup", "0 0 * * *")
    assert "name is taken" in Alert.objects.get().message


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("flaw", "problem"),
    [
        ({"time_zone": "Mars/Olympus"}, "not a time zone"),
        ({"cron": "nightly"}, "not a cron expression"),
        ({"options": {"priority": "high"}}, "priority"),
        ({"args": [1]}, "JSON object"),
    ],
)
def test_a_bad_schedule_shows_its_problem_and_runs_once_it_is_mended(flaw, problem):
    declare(NOON, broken="0 * * * *", sound="0 * * * *")
    broken = Schedule.objects.filter(name="broken")
    sound = broken.values(*flaw).get()
    broken.update(**flaw)
    schedules.fire(NOON)
    assert [job.args for job in Job.objects.all()] == [{"name": "sound"}]
    assert problem in broken.get().problem
    broken.update(**sound)
    schedules.fire(NOON + timedelta(hours=1))
    assert (broken.get().problem, Job.objects.count()) == ("", 2)


@pytest.mark.django_db
def test_code_that_declares_a_zone_which_is_unknown_here_is_told_so():
    bad = ScheduleSpec(name="far", cron="0 * * * *", zone="Mars/Olympus")
    schedules.declare([TypeSpec(name="sync", schema={}, schedules=(bad,))])
    schedules.fire(datetime.now(UTC) + timedelta(seconds=5))
    assert "not a time zone" in Schedule.objects.get().problem


@pytest.mark.django_db
def test_a_deactivated_users_schedule_stops_and_says_why(admin_user):
    declare(NOON, hourly="0 * * * *")
    Schedule.objects.update(owner=admin_user)
    for active, hours, jobs in (False, -1, 0), (False, 0, 0), (True, 0.5, 0), (True, 1, 1):
        admin_user.is_active = active
        admin_user.save()
        schedules.fire(NOON + timedelta(hours=hours))
        assert ("is deactivated" in Schedule.objects.get().problem) is not active
        assert Job.objects.count() == jobs


@pytest.mark.django_db
def test_a_schedule_that_its_rejected_job_holds_up_says_so_for_as_long():
    declare(NOON, hourly="0 * * * *")
    schedules.fire(NOON)
    Job.objects.update(state="rejected", reason="needs 1 TiB")
    schedules.fire(NOON)
    assert "rejected: needs 1 TiB" in Schedule.objects.get().problem
    Job.objects.update(state="queued")
    schedules.fire(NOON)
    assert Schedule.objects.get().problem == ""
