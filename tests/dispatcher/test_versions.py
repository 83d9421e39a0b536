import pytest

from shunter.spec import ScheduleSpec, TypeSpec
from shunter_jobs.dispatcher import versions
from shunter_jobs.models import JobType, Schedule

OLD = TypeSpec(name="report", schema={})
NEW = TypeSpec(name="report", schema={}, schedules=(ScheduleSpec(name="daily", cron="0 6 * * *"),))


def with_live_workers(*specs):
    for spec in specs:
        versions.keep([spec])
    versions.describe_by_newest(["report"], [versions.of([spec]) for spec in specs])
    return JobType.objects.get().spec, Schedule.objects.count()


@pytest.mark.django_db
def test_a_restarted_old_worker_does_not_undo_a_deploy_but_a_rollback_does():
    assert with_live_workers(OLD) == (OLD, 0)
    assert with_live_workers(NEW, OLD) == (NEW, 1)
    assert with_live_workers() == (NEW, 1)
    assert with_live_workers(OLD) == (OLD, 0)
