"""What of Celery joins the caller's transaction, and what does not."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from celery import Task
from django.db import connection, connections, transaction
from django.db.models.functions import Now

from shunter_jobs.celery import Celery
from shunter_jobs.maintenance.task_failures import FailureFollower
from shunter_jobs.models import Attempt, Job

pytestmark = pytest.mark.django_db(transaction=True)


class Locking(Task):
    def apply_async(self, *args, **options):
        return super().apply_async(*args, **options)

    def after_return(self, state, *details):
        self.ends.append([state, Job.objects.count()])


@pytest.fixture
def task():
    app = Celery(set_as_current=False, fixups=[], broker="memory://")

    def nothing():
        pass

    return app.task(nothing, name="task", base=Locking, shared=False, lazy=False, ends=[])


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def elsewhere(function):
    with ThreadPoolExecutor(1) as thread:
        value = thread.submit(function).result()
        thread.submit(connections.close_all)
    return value


def test_progress_and_a_revocation_are_seen_at_once_and_outlast_a_rollback(task):
    sent = task.delay()

    def states():
        return [task.app.AsyncResult(task_id).state for task_id in ("other", sent.id)]

    with rolled_back():
        task.update_state("other", state="PROGRESS")
        sent.revoke()
        assert elsewhere(states) == ["PROGRESS", "REVOKED"]
    assert states() == ["PROGRESS", "REVOKED"]


def test_a_call_may_be_revoked_in_the_transaction_that_made_it(task):
    with transaction.atomic():
        task.delay().revoke()
    assert Job.objects.get().state == "cancelled"


def test_only_a_call_that_was_rolled_back_has_its_hooks_run(task):
    with transaction.atomic():
        kept = task.delay()
        with rolled_back():
            inner = task.delay()
    with rolled_back():
        outer = task.delay()
    assert [each.state for each in (kept, inner, outer)] == ["PENDING", "REVOKED", "REVOKED"]
    assert task.ends == [["REVOKED", 0], ["REVOKED", 1]]


def test_a_commit_hook_that_raises_is_not_taken_for_a_rollback(task):
    @transaction.atomic
    def call():
        transaction.on_commit(lambda: 1 / 0)
        task.delay()

    with pytest.raises(ZeroDivisionError):
        call()
    assert (task.ends, Job.objects.get().state) == ([], "queued")


@pytest.mark.parametrize("use", ["delay", "state", "revoke"])
def test_a_dropped_connection_is_replaced(task, use):
    result, pid = task.delay(), connection.connection.info.backend_pid
    elsewhere(lambda: connection.cursor().execute("SELECT pg_terminate_backend(%s, 9000)", [pid]))
    {"delay": task.delay, "state": lambda: result.state, "revoke": result.revoke}[use]()
    assert result.state == ("REVOKED" if use == "revoke" else "PENDING")
    assert Job.objects.count() == 1 + (use == "delay")


def test_only_a_failure_that_raised_nothing_gets_a_helper(task):
    for outcome in ("failed", "timed_out"):
        task.apply_async(queue=outcome)
        jobs = Job.objects.filter(group=outcome)
        jobs.update(state="failed", attempts_ended=1, finished_at=Now())
        facts = dict.fromkeys(["seconds", "expected_seconds", "cpus", "memory"], 0)
        facts |= {"started_at": Now(), "finished_at": Now(), "worker_id": "gone"}
        Attempt.objects.create(job=jobs.get(), number=1, outcome=outcome, **facts)
    FailureFollower().submit_helpers()
    assert [job.group for job in Job.objects.exclude(type="task")] == ["timed_out"]


def test_a_revoked_task_gets_one_helper_in_its_group_whoever_leads(task):
    task.delay()
    task.apply_async(queue="reports").revoke()
    for _ in range(2):
        FailureFollower().submit_helpers()
    helpers = Job.objects.exclude(type="task").values_list("type", "group")
    assert list(helpers) == [("celery.pass_on_failure", "reports")]
