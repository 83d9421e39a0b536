import pytest
from msgspec.structs import replace

from shunter.protocol.spec import ScheduleSpec, TypeSpec
from shunter_jobs.dispatcher import versions
from shunter_jobs.models import Alert, JobType, Schedule, WorkerGroup
from shunter_jobs.services import control

pytestmark = pytest.mark.django_db

OLD = TypeSpec(name="report", schema={})
NEW = replace(OLD, public=True, schedules=(ScheduleSpec(name="daily", cron="0 6 * * *"),))


def with_live_workers(*trusted, **of_groups):
    """Gives the description of the report, and the number of its schedules."""
    live = [(None, spec) for spec in trusted] + list(of_groups.items())
    for group, spec in live:
        WorkerGroup.objects.get_or_create(name=group or "default")
        versions.keep([spec])
    codes = [versions.Code(versions.of([spec]), group) for group, spec in live]
    versions.describe_by_newest({"report", *(spec.name for _, spec in live)}, codes)
    report = JobType.objects.get(name="report", is_alias=False)
    assert report.public == report.spec.public
    return report.spec, Schedule.objects.filter(type="report").count()


def test_a_restarted_old_worker_does_not_undo_a_deploy_but_a_rollback_does():
    assert with_live_workers(OLD) == (OLD, 0)
    assert with_live_workers(NEW, OLD) == (NEW, 1)
    assert with_live_workers() == (NEW, 1)
    assert with_live_workers(OLD) == (OLD, 0)


def test_a_group_with_its_own_login_describes_only_what_it_brought(caplog):
    assert with_live_workers(finance=NEW) == (NEW, 1)
    assert with_live_workers(finance=OLD) == (OLD, 0)
    assert with_live_workers(partner=NEW) == (OLD, 0)
    assert "Ignoring how group partner describes report" in caplog.text
    control.let_describe(None, type="report", group="partner")
    assert with_live_workers(partner=NEW) == (NEW, 1)


def test_trusted_code_takes_a_type_over_for_good_even_if_it_agrees():
    with_live_workers(partner=OLD)
    with_live_workers(OLD, partner=OLD)
    assert with_live_workers(partner=NEW) == (OLD, 0)


@pytest.mark.parametrize("reach", [{"aliases": ("report",)}, {"schedules": NEW.schedules}])
def test_a_group_cannot_reach_anothers_type_through_its_own(reach):
    with_live_workers(NEW)
    assert with_live_workers(partner=TypeSpec(name="own", schema={}, **reach)) == (NEW, 1)


def test_a_type_that_cannot_be_stored_is_set_aside_and_the_rest_are_registered():
    specs = [TypeSpec(name="a\0b", schema={}), NEW]
    versions.keep(specs)
    versions.describe_by_newest(versions.of(specs), [versions.Code(versions.of(specs))])
    assert JobType.objects.get().spec == NEW
    assert "could not be registered" in Alert.objects.get().message
