import pytest

from shunter_jobs.models import WorkerGroup
from tests.monitoring import past


def test_a_worker_shows_the_memory_that_its_jobs_have_reserved(staff):
    past.worker()
    for _ in range(2):
        past.running(past.ago(seconds=1), 10)
    [worker] = staff("GET", "workers")
    assert (worker["slots_used"], worker["memory_reserved"]) == (2, 2)


def test_users_see_only_the_types_that_they_may_submit(user):
    assert [each["name"] for each in user("GET", "types")] == ["everyday.add", "everyday.echo"]
    assert [each["type"] for each in user("GET", "estimates")] == ["everyday.add", "everyday.echo"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "workers", None),
        ("POST", "workers/drain", {"worker": "any"}),
        ("POST", "pause", {"type": "everyday.add"}),
        ("POST", "resume", {"type": "everyday.add"}),
        ("POST", "estimates/reset", {"type": "everyday.add"}),
        ("POST", "jobs/try-anyway", {"all": True}),
    ],
)
def test_operating_is_for_staff(user, method, path, body):
    assert user(method, path, body, 403)["code"] == "forbidden"


def test_a_worker_shows_all_its_groups_and_is_paused_only_with_the_last(staff):
    past.worker(group="a", other_groups=["b"])
    WorkerGroup.objects.create(name="b")
    for group, paused in (("a", False), ("b", True)):
        WorkerGroup.objects.filter(name=group).update(paused=True)
        [worker] = staff("GET", "workers")
        assert (worker["groups"], worker["paused"]) == (["a", "b"], paused)
