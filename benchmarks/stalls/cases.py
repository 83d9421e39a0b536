"""What goes on beside the small job. Each case checks that its own work was really done."""

import time
from datetime import UTC, datetime, timedelta

from benchmarks.stalls import workload
from benchmarks.stalls.workload import BUSY_GROUP, NO_GROUP
from benchmarks.work import numbered
from shunter import limits
from shunter.limits import GIB, MIB
from shunter.protocol.spec import Options, Ref, Submission
from tests.harness import eventually

PATIENCE = 600
CASES = {}


def case(title, ordinary, most=limits.BATCH_JOBS, logs_errors=False):
    def register(function):
        vars(function).update(title=title, ordinary=ordinary, most=most, logs_errors=logs_errors)
        CASES[function.__name__.replace("_", "-")] = function
        return function

    return register


class Scene:
    """An installation with a second worker, which the cases keep busy."""

    def __init__(self, site):
        from shunter_jobs import models
        from shunter_jobs.services import control

        self.site, self.models, self.control = site, models, control
        self.worker(slots=2)

    def worker(self, memory="2GiB", **options):
        self.site.worker(workload.__name__, group=BUSY_GROUP, memory=memory, **options)

    def jobs(self, **conditions):
        return self.models.Job.objects.exclude(group=workload.PROBE_GROUP).filter(**conditions)

    def submit_each(self, job_type, arguments, options):
        """A job for each of these options. Returns their ids."""
        from msgspec import Raw

        from shunter_jobs.services import submission

        same = {"type": job_type.name, "arguments": [Raw(arguments)], "spec": job_type.spec}
        return submission.submit_each([Submission(**same, options=each) for each in options], None)

    def settle(self):
        """Until the dispatcher has worked through all that was written."""
        self._until(lambda: not self.models.Change.objects.exists())

    def expect(self, count, **conditions):
        self.settle()
        self._until(lambda: self.jobs(**conditions).count() == count)

    def _until(self, condition):
        eventually(lambda: condition() or time.sleep(0.25), PATIENCE)  # a count is costly


@case("{:,} dependants of 60 results of 1 MiB", 1.4)
def large_parents(scene, size):
    parents = workload.text.submit_many([{"length": MIB - 2}] * 60)
    dependants = workload.count_parents.options(after=parents).submit_many([{}] * size)
    assert list(dependants.results(PATIENCE)) == [60] * size


@case("{:,} running jobs cancelled in an open transaction", 2, most=100)
def open_cancel(scene, size):
    from django.db import transaction

    scene.worker(slots=size, cpus=size, memory=f"{size}GiB")
    batch = workload.nap.options(cpus=0.01).submit_many([{"seconds": 4}] * size)
    scene.expect(size, state="running")
    with transaction.atomic():
        assert batch.cancel() == size
        time.sleep(8)  # in which they end, and are reported
    scene.expect(size, finished_at__isnull=False)


@case("{:,} distinct limit keys: submit, pause, cancel", 19_000)
def limit_keys(scene, size):
    batch = workload.keyed.submit_many(numbered(size))
    scene.settle()
    for steer in (scene.control.pause, scene.control.resume):
        steer(None, type=workload.keyed.name)
        time.sleep(1)
    batch.cancel()
    scene.expect(size, state="cancelled")


@case("a job submits {:,} children one by one", 10_000, most=limits.CHILDREN)
def children(scene, size):
    parent = workload.spawn.submit(size)
    parent.result(PATIENCE)
    scene.expect(size, parent=parent.id, state="queued")


@case("{:,} jobs are submitted one by one in a transaction", 5_000, most=200_000)
def one_by_one(scene, size):
    from django.db import transaction

    unserved = workload.nothing.options(group=NO_GROUP)
    with transaction.atomic():
        for number in range(size):
            unserved.submit(number)
    scene.expect(size, state="queued")


@case("{:,} jobs are submitted, cancelled and retried", 20_000)
def retry(scene, size):
    workload.nothing.options(group=NO_GROUP).submit_many(numbered(size)).cancel()
    assert scene.control.retry(scene.jobs(), None) == size
    scene.expect(size, state="queued")


@case("{:,} schedules are due together", 100)
def schedules(scene, size):
    common = {"cron": "0 0 1 1 *", "type": "nothing", "next_at": datetime.now(UTC)}
    model = scene.models.Schedule
    model.objects.bulk_create(model(name=n, args={"number": n}, **common) for n in range(size))
    scene.expect(size, state="succeeded")


@case("a worker with {:,} types joins", 200)
def types(scene, size):
    scene.worker(env={"MORE_TYPES": size})
    assert scene.models.JobType.objects.count() > size
    time.sleep(1)


@case("50 dependants of {:,} jobs", 5_000)
def wide_batch(scene, size):
    parents = workload.nothing.submit_many(numbered(size))
    waiting = workload.count_parents.options(after=parents, priority=9)
    assert list(waiting.submit_many([{}] * 50).results(PATIENCE)) == [size] * 50


@case("a unique crawl of {:,}, awaited early and late", 10_000)
def tree(scene, size):
    whole = workload.branch.submit(0, size).tree
    waiting = workload.count_parents.options(after=whole, priority=9)
    assert waiting.submit().result(PATIENCE) == size
    assert sorted(whole.results()) == list(range(size))
    scene.models.TreeMember.objects.all().delete()  # as if nothing had waited for it yet
    assert waiting.submit().result(PATIENCE) == size


@case("{:,} distinct declared memories", 2_000)
def memories(scene, size):
    amounts = (Options(memory=600 * MIB + n * (GIB // size)) for n in range(size))
    scene.submit_each(workload.nap, b'{"seconds": 0.2}', amounts)
    scene.settle()
    time.sleep(3)
    assert scene.jobs(state="succeeded").exists()


@case("{:,} dependants of one job: cancel, retry", 3_000)
def fan_out(scene, size):
    parent = workload.nothing.options(group=NO_GROUP).submit(0)
    workload.nothing.options(after=parent, priority=9).submit_many(numbered(size))
    parent.cancel()
    scene.expect(size + 1, state="cancelled")
    scene.control.retry(scene.jobs(id=parent.id), None)
    scene.expect(size, state="new")


@case("one job names {:,} parents", 3_000)
def fan_in(scene, size):
    workload.nothing.options(start_at="2s").submit_many(numbered(size))
    parents = tuple(Ref("job", id) for id in scene.jobs().values_list("id", flat=True))
    [id] = scene.submit_each(workload.count_parents, b"{}", [Options(after=parents, priority=9)])
    scene.expect(1, id=id, state="succeeded", result=size)


@case("{:,} jobs are rejected, readmitted and expire", 5_000)
def rejections(scene, size):
    workload.nap.options(memory="3GiB").submit_many([{"seconds": 3600}] * size)
    scene.expect(size, state="rejected")
    scene.worker(memory="4GiB")
    scene.expect(0, state="rejected")
    scene.jobs(state="queued").update(expires_at=datetime.now(UTC) + timedelta(seconds=1))
    scene.expect(0, state="queued")


@case("{:,} jobs with 1 MiB in and out", 20, most=2_000)
def large_data(scene, size):
    scene.worker(slots=8, cpus=8)
    workload.text.submit_many([{"length": MIB - 2, "padding": "x" * (MIB - 50)}] * size)
    scene.expect(size, state="succeeded")


@case("{:,} bad schedules, and a bad weight function", 10, logs_errors=True)
def bad_items(scene, size):
    from shunter_jobs.store import changes

    models = scene.models
    common = {"cron": "* * * * *", "time_zone": "Mars/Olympus", "next_at": datetime.now(UTC)}
    models.Schedule.objects.bulk_create(models.Schedule(name=n, **common) for n in range(size))
    models.Config(pk=1, policy="custom").save()
    changes.note(models.Change.Kind.CONFIG)
    eventually(lambda: models.Alert.objects.filter(kind="failure").count() > size, PATIENCE)
