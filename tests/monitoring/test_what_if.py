import pytest

from shunter.protocol.spec import Sharing, TypeSpec
from shunter_jobs.models import Attempt
from shunter_jobs.services import job_types
from tests.monitoring import past

pytestmark = pytest.mark.django_db


def test_what_if_compares_policies_and_fleets(admin_client):
    def ask(**fields):
        fields = {"hours": 1, "policies": ["fifo"], **fields}
        return admin_client.post("/dashboard/what-if/", fields)

    assert "nothing to replay" in ask().text
    past.worker(cpus=1)
    past.ended(seconds=60, count=3, other_options={"cpus": 1.0})
    Attempt.objects.update(cpu_seconds=6)
    page = ask(workers="count=2,cpus=1").context
    assert page["names"] == ["What happened", "fifo", "fifo with more workers"]
    assert page["rows"]["Mean wait"] == ["1s", "1m", "0s"]
    assert page["rows"]["CPU utilisation"] == ["30%", "10%", "10%"]
    assert "does not describe workers" in ask(workers="two big ones").text
    assert "at most 100 workers" in ask(workers="count=5000,cpus=1").text


def test_a_job_that_failed_misses_its_deadline_in_every_column(admin_client):
    past.worker()
    past.ended(state="failed", deadline=past.ago(hours=-1))
    page = admin_client.post("/dashboard/what-if/", {"hours": 1, "policies": ["fifo"]})
    assert page.context["rows"]["Deadlines missed"] == ["1 of 1"] * 2


def test_jobs_that_shared_a_process_shared_its_cpu(admin_client):
    past.worker(cpus=1)
    job_types.register([TypeSpec(name="report", schema={}, sharing=Sharing(per_process=20))])
    past.ended(wait=0, seconds=60, count=10)
    page = admin_client.post("/dashboard/what-if/", {"hours": 1, "policies": ["fifo"]})
    assert page.context["rows"]["CPU utilisation"][0] == "50%"
