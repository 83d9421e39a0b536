import pytest

from shunter_jobs.models import JobType, WorkerGroup
from shunter_jobs.queries import access
from tests.monitoring import past

pytestmark = pytest.mark.django_db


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


def test_a_group_is_trusted_to_describe_a_type(save, audited):
    past.job_type()
    past.worker(group="gpu")
    assert not save("jobtype/report/change", described_by="gpu")
    assert audited() == ["olga let group gpu describe type report"]


def test_a_group_is_kept_off_general_work_before_its_first_worker_joins(save, audited):
    assert save("workergroup/add", name="no good", dedicated_only="on")
    assert not save("workergroup/add", name="partner", dedicated_only="on")
    assert WorkerGroup.objects.get().dedicated_only
    assert audited() == ["olga gave group partner only its own jobs"]


def test_a_worker_shows_under_each_group_that_it_serves(operator):
    past.worker(group="eu", other_groups=["asia"])
    WorkerGroup.objects.create(name="asia")
    for page in ("/admin/shunter/worker/?q=asia", "/dashboard/"):
        assert "eu, asia" in operator.get(page).text
    assert operator.get("/admin/shunter/workergroup/").text.count('"field-workers">1<') == 2
