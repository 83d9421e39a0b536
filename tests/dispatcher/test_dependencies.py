"""What people do between the dispatcher's steps, to jobs that wait for others."""

import random
from datetime import timedelta

import psycopg
import pytest
from django.db import connection, transaction
from django.db.models.functions import Now
from msgspec.structs import replace

from shunter.protocol.spec import Child, Options, Ref
from shunter.protocol.states import FINAL
from shunter_jobs.models import Change, Dependency, Job
from shunter_jobs.services import control, submission
from shunter_jobs.services.submission import children
from shunter_jobs.store import changes, job_rows, sql
from tests.dispatcher.stepping import Dispatcher, jobs, rows, submit, submit_batch
from tests.scheduler.driver import Driver, worker

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("kind", ["job", "batch"])
def test_a_job_cancelled_for_one_parent_is_not_revived_by_another_that_waits(dispatcher, kind):
    broken = submit() if kind == "job" else submit_batch(2)
    waiting = submit(after=(submit(),))
    report = submit(after=(broken, waiting), priority=9)
    dispatcher.come_to_rest()
    control.cancel(rows(broken), None)
    dispatcher.come_to_rest()
    assert rows(report).get().state == "cancelled"
    control.retry(rows(broken), None)
    dispatcher.come_to_rest()
    assert rows(report).get().state == "new"


def test_a_dependant_is_not_revived_beside_the_holder_of_its_key(dispatcher):
    parent = submit()
    report = submit(after=(parent,), unique="key")
    control.cancel(rows(parent), None)
    dispatcher.come_to_rest()
    holder = submit(unique="key")
    control.retry(rows(parent), None)
    dispatcher.come_to_rest()
    assert f"job {holder.id} had its unique key" in rows(report).get(state="cancelled").reason


@pytest.mark.django_db(transaction=True)
def test_a_revival_waits_for_no_transaction_that_has_its_key(dispatcher):
    parent = submit()
    report = submit(after=(parent,), unique="key")
    control.cancel(rows(parent), None)
    dispatcher.come_to_rest()
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("SELECT FROM shunter_uniquekey FOR UPDATE")
        control.retry(rows(parent), None)
        for _ in range(4):
            dispatcher.step()
        assert rows(report).get().state == "cancelled"
    dispatcher.come_to_rest()
    assert rows(report).get().state == "new"
    assert submit(unique="key") == report


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_with_two_broken_parents_is_revived_once_both_are_retried(dispatcher, order):
    first, second = parents = submit(), submit()
    report = submit(after=parents[::order])
    control.cancel(rows(first) | rows(second), None)
    dispatcher.come_to_rest()
    control.retry(rows(first), None)
    dispatcher.come_to_rest()
    assert f"job {second.id}," in rows(report).get(state="cancelled").reason
    control.retry(rows(second), None)
    dispatcher.come_to_rest()
    assert rows(report).get().state == "new"


def test_a_batch_that_is_retried_and_cancelled_unseen_frees_its_dependant(dispatcher):
    batch = submit_batch(20)
    control.cancel(rows(batch), None)
    dispatcher.come_to_rest()
    changes.note_jobs(range(-sql.SLICE, 0))  # a large write, behind which the retry's note waits
    control.retry(rows(batch), None)
    cleanup = submit(after_finished=(batch,))
    dispatcher.step()
    control.cancel(rows(batch), None)
    dispatcher.come_to_rest()
    assert rows(cleanup).get().state == "queued"


@pytest.mark.django_db(transaction=True)
def test_a_job_that_was_locked_when_its_parent_broke_is_not_freed_by_another(dispatcher):
    needed, other = submit(), submit()
    report = submit(after=(needed,), after_finished=(other,))
    dispatcher.come_to_rest()
    with psycopg.connect(**connection.get_connection_params()) as user:
        user.execute("SELECT FROM shunter_job WHERE id = %s FOR UPDATE", [report.id])
        control.cancel(rows(needed), None)
        dispatcher.step()
    control.cancel(rows(other), None)
    dispatcher.come_to_rest()
    assert rows(report).get().state == "cancelled"


@pytest.mark.django_db(transaction=True)
def test_a_move_that_a_lock_deferred_is_made_by_the_next_dispatcher(dispatcher):
    parent = submit()
    report = submit(after_finished=(parent,))
    dispatcher.come_to_rest()
    with psycopg.connect(**connection.get_connection_params()) as user:
        user.execute("SELECT FROM shunter_job WHERE id = %s FOR UPDATE", [report.id])
        control.cancel(rows(parent), None)
        dispatcher.step()
    Dispatcher().come_to_rest()
    assert rows(report).get().state == "queued"


def test_a_retry_revives_dependants_though_its_parent_ends_before_it_is_read(dispatcher):
    first = submit()
    batch = Ref("batch", submission.submit_many(jobs(20, after_finished=(first,)), None).pk)
    reports = submit(after=(batch,)), submit(after=(Ref("job", rows(batch).first().pk),))
    submit(after_finished=(first,))
    control.cancel(rows(batch), None)
    dispatcher.come_to_rest()
    changes.note_jobs(range(-sql.SLICE, 0))
    control.retry(rows(batch), None)
    control.cancel(rows(first), None)
    dispatcher.come_to_rest()
    assert {job.state for job in rows(batch)} == {"queued"}
    assert [rows(report).get().state for report in reports] == ["new", "new"]


def check_at_rest():
    everything = list(Job.objects.all())
    for job in everything:
        waits = broken = unmet = False
        for link in Dependency.objects.filter(job=job):
            states = {
                each.state
                for each in everything
                if each.pk == link.parent_id or (each.batch_id or 0) == link.parent_batch_id
            }
            ended, failed = states <= set(FINAL), link.must_succeed and states != {"succeeded"}
            waits, broken, unmet = waits or not ended, broken or (ended and failed), unmet or failed
        if job.state == "new":
            assert waits, job
            assert not broken, job
        elif job.state == "cancelled":
            assert broken or not job.orphaned_by, job
        else:
            assert not unmet, job


@pytest.mark.parametrize(
    ("dispatcher", "seed"),
    [*((sql.SLICE, seed) for seed in range(6)), (6, 6), (6, 7)],
    indirect=["dispatcher"],
)
def test_any_cancels_retries_and_restarts_leave_each_job_in_line_with_its_parents(dispatcher, seed):
    draw, refs = random.Random(seed), [submit(), submit_batch(2)]
    for _ in range(60):
        chosen = Job.objects.filter(id=draw.choice(rows(draw.choice(refs)).order_by("id")).pk)
        match draw.choice(["submit", "submit", "cancel", "retry", "end", "step", "rest"]):
            case "submit":
                first, second = draw.sample(refs[-4:], 2)
                either = {draw.choice(["after", "after_finished"]): (second,)}
                options = {"after": (first,), "priority": draw.randint(1, 10)} | either
                refs.append(submit(after_finished=(draw.choice(refs),)))
                if draw.random() < 0.3:
                    refs.append(Ref("batch", submission.submit_many(jobs(12, **options), None).pk))
                else:
                    refs.append(submit(**options))
            case "cancel":
                control.cancel(draw.choice([chosen, rows(draw.choice(refs))]), None)
            case "retry":
                control.retry(draw.choice([chosen, rows(draw.choice(refs))]), None)
            case "end":
                dispatcher.step()  # A real end comes in a step, after that job's note.
                ending = list(
                    rows(draw.choice(refs)).filter(state="queued").values_list("id", flat=True)
                )
                state = draw.choice(["succeeded", "succeeded", "failed"])
                Job.objects.filter(id__in=ending).update(state=state, finished_at=Now())
                changes.note_jobs(ending)
                dispatcher.step()
            case "step":
                dispatcher = draw.choice([dispatcher, dispatcher, None]) or Dispatcher()
                dispatcher.step()
            case "rest":
                dispatcher.come_to_rest()
                check_at_rest()
    dispatcher.come_to_rest()
    check_at_rest()


def test_a_changed_deadline_outlasts_a_cancel_and_a_retry(dispatcher):
    job = rows(submit(deadline=60.0, retries=2))
    control.change(job, Options(deadline=86_400.0), None)
    changed = job.get().deadline
    control.cancel(job, None)
    control.retry(job, None)
    dispatcher.come_to_rest()
    assert (job.get().state, job.get().deadline, job.get().options.retries) == (
        "queued",
        changed,
        2,
    )


@pytest.mark.django_db(transaction=True)
def test_a_small_write_is_read_before_the_rest_of_a_large_one(dispatcher):
    submit_batch(5 * sql.SLICE)
    small = submit(after=(submit_batch(2),))
    for _ in range(3):
        dispatcher.step()
    assert rows(small).get().review_from is None
    assert Change.objects.filter(kind="jobs", turn__gt=2).exists()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("batch", [False, True])
def test_a_small_write_is_read_before_the_rest_of_a_jobs_children(dispatcher, batch):
    each = Child(jobs(sql.SLICE if batch else 1), batch=batch)
    with transaction.atomic():
        children.submit(submit().id, [each] * (8 if batch else 8 * sql.SLICE))
    small = submit(after=(submit(),))
    for _ in range(4):
        dispatcher.step()
    assert rows(small).get().review_from is None


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("act", ["submit", "cancel"])
def test_a_small_write_is_read_before_the_rest_of_a_transaction_of_many(dispatcher, act):
    count = min(2 * sql.SLICE, 600) + 12
    earlier = [submit() for _ in range(count if act == "cancel" else 1)]
    dispatcher.come_to_rest()
    with transaction.atomic():
        for index in range(count):
            submit() if act == "submit" else control.cancel(rows(earlier[index]), None)
    small = submit(after=(earlier[0],))
    dispatcher.step(), dispatcher.step()
    assert rows(small).get().review_from is None
    assert Change.objects.filter(kind="jobs", turn__gt=2).exists()
    for _ in range(count // min(sql.SLICE, 100)):  # The rest is still read by whole slices.
        dispatcher.step()
    assert not Change.objects.filter(turn__gt=0).exists()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("kind", ["job", "batch"])
def test_a_parent_that_was_locked_still_inherits_its_dependants_priority(dispatcher, kind):
    parent = submit() if kind == "job" else submit_batch(3)
    dispatcher.come_to_rest()
    with psycopg.connect(**connection.get_connection_params()) as user:
        locked = rows(parent).first().pk
        user.execute("SELECT FROM shunter_job WHERE id = %s FOR NO KEY UPDATE", [locked])
        submit(after=(parent,), priority=9)
        for _ in range(5):
            dispatcher.step()
    Dispatcher().come_to_rest()
    assert {job.inherited_priority for job in rows(parent)} == {9}


@pytest.mark.parametrize("needed_in", [-5, 2, 10.5], ids=["passed", "impossible", "missed"])
def test_a_hopeless_dependant_does_not_hide_its_parents_own_deadline(needed_in):
    now = sql.now()
    parent = submit(estimate=10.0, deadline=now + timedelta(seconds=30))
    submit(after=(parent,), estimate=1.0, deadline=now + timedelta(seconds=needed_in + 1))
    Dispatcher().come_to_rest()
    driver = Driver(worker("a"))
    driver.now = now.timestamp()
    driver.add(15)
    driver.start()
    [row] = job_rows.read([parent.id])
    driver.scheduler.submit([replace(row.for_scheduler(), id=0)], driver.now)
    driver.add_many(20, 1)
    driver.drain()
    assert driver.started[0] + 10 <= now.timestamp() + 30


def test_a_parent_whose_own_priority_is_lowered_inherits_its_dependants(dispatcher):
    parent = submit(priority=10)
    submit(after=(parent,), priority=9)
    dispatcher.come_to_rest()
    control.change(rows(parent), Options(priority=1), None)
    dispatcher.come_to_rest()
    assert rows(parent).get().inherited_priority == 9
