from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone
from msgspec import Raw

from shunter.protocol.spec import Options, Ref, Submission, TypeSpec
from shunter_jobs.maintenance import retention
from shunter_jobs.models import Attempt, Batch, Config, Dependency, Job, LogPiece, StandIn, Step
from shunter_jobs.models.notifications import Notice
from shunter_jobs.queries import history
from shunter_jobs.queries.retention import goes_at
from shunter_jobs.services import control
from shunter_jobs.services.submission import submit
from shunter_jobs.store import pruning
from tests.monitoring import past
from tests.monitoring.past import ago

pytestmark = pytest.mark.django_db

OLD = ago(days=40)


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 3)


def prune(days=30):
    Config(pk=1, retention_days=days).save()
    retention.Pruner().prune()
    return set(Job.objects.all())


def old_batch(finished_at=OLD):
    return Batch.objects.create(created_at=OLD, finished_at=finished_at)


def test_nothing_is_deleted_until_a_period_is_set():
    job = past.ended(ago(days=4_000))
    assert prune(None) == {job}
    assert goes_at(job) is None


def test_old_jobs_go_with_all_that_is_theirs_and_their_totals_stay(admin_user):
    past.waiting(count=7, created_at=OLD)
    gone = past.ended(OLD, wait=7, count=10)
    past.ended(ago(days=1), created_at=OLD)
    LogPiece.objects.create(job=gone, attempt=1, position=0, text="private")
    Notice.objects.create(owner=admin_user, job=gone, title="private")

    assert len(prune()) == 8

    assert Attempt.objects.count() == 1
    assert not LogPiece.objects.exists()
    assert not Notice.objects.exists()
    measures = history.report(OLD - timedelta(hours=1), OLD + timedelta(hours=1)).measures
    assert (measures.jobs, measures.mean_wait) == (10, pytest.approx(7))


def test_a_batch_goes_only_as_a_whole():
    past.ended(OLD, count=7, batch=old_batch())
    lately_finished = past.ended(OLD, batch=old_batch(ago(days=1)))
    unfinished = past.ended(OLD, batch=old_batch(None))
    # Its batch is still marked finished until a dispatcher hears of the retry.
    retried = past.ended(OLD, state="failed", batch=old_batch())
    sibling = past.ended(OLD, batch=retried.batch)
    control.retry(Job.objects.filter(pk=retried.pk), None)

    assert prune() == {lately_finished, unfinished, retried, sibling}
    assert Batch.objects.count() == 3
    assert goes_at(lately_finished) == lately_finished.batch.finished_at + timedelta(30)
    assert goes_at(unfinished) is None


def test_what_a_waiting_job_depends_on_stays():
    parent = past.ended(OLD)
    of_parent_batch = past.ended(OLD, batch=old_batch())
    member = past.ended(OLD, batch=old_batch())
    sibling = past.ended(OLD, batch=member.batch)
    dependant = past.waiting("new", created_at=OLD)
    for link in ({"parent": parent}, {"parent_batch": of_parent_batch.batch}, {"parent": member}):
        Dependency.objects.create(job=dependant, must_succeed=True, open=False, **link)

    assert prune() == {parent, of_parent_batch, member, sibling, dependant}

    Job.objects.filter(pk=dependant.pk).update(state="cancelled", finished_at=timezone.now())
    assert prune(0) == set()
    assert not Dependency.objects.exists()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("kind", ["job", "batch"])
def test_an_old_parent_stays_while_its_dependant_is_being_submitted(kind):
    parent = past.ended(OLD, batch=old_batch() if kind == "batch" else None)
    Config(pk=1, retention_days=30).save()
    after = Options(after=(Ref(kind, parent.batch_id or parent.pk),))
    spec = TypeSpec(name="step", schema={})
    with transaction.atomic(), ThreadPoolExecutor(1) as elsewhere:
        submit(Submission(type="step", arguments=[Raw(b"{}")], options=after, spec=spec), None)
        elsewhere.submit(retention.Pruner().prune).result()
        elsewhere.submit(lambda: connection.close()).result()
    assert parent in prune()


def old_tree(**root):
    """A root, its child, and a batch of two grandchildren."""
    top = past.ended(OLD, **root)
    child = past.ended(OLD, parent=top)
    batch = old_batch()
    return [top, child, *(past.ended(OLD, parent=child, batch=batch) for _ in range(2))]


def test_a_tree_goes_only_as_a_whole():
    old_tree()
    growing, lately_finished, awaited = old_tree(), old_tree(), old_tree()
    growing.append(past.waiting(parent=growing[-1]))
    lately_finished.append(past.ended(ago(days=1), parent=lately_finished[0]))
    dependant = past.waiting("new")
    Dependency.objects.create(job=dependant, parent=awaited[0], tree=True, must_succeed=True)
    in_a_young_batch = old_tree(batch=old_batch(ago(days=1)))

    assert prune() == {*growing, *lately_finished, *awaited, dependant, *in_a_young_batch}
    assert Batch.objects.count() == 5

    Job.objects.filter(finished_at=None).update(state="cancelled", finished_at=timezone.now())
    prune(0)  # A batch's descendants follow it in the next sweep at the latest.
    assert prune(0) == set()


def test_a_job_stays_with_the_batch_that_has_its_result_in_a_row():
    holders = [past.ended(OLD), past.ended(OLD, batch=old_batch())]
    tree = old_tree()
    batch = old_batch(ago(days=1))
    for row, holder in enumerate([*holders, tree[-1]]):
        StandIn.objects.create(batch=batch, row=row, job=holder)

    assert prune() == {*holders, *tree}
    assert prune(0) == set()


def test_a_tree_stays_with_a_batch_that_a_durable_job_was_given():
    tree, durable = old_tree(), past.waiting("new")
    given = {"kind": "submit", "child_batch": tree[-1].batch}
    Step.objects.create(job=durable, key="0", attempt=1, serial=1, **given)
    assert prune() == {*tree, durable}


def test_an_endless_chain_keeps_only_its_last_generations(monkeypatch):
    monkeypatch.setattr(pruning, "GENERATIONS_KEPT", 4)
    chain = [past.ended(OLD)]
    for _ in range(10):
        chain.append(past.ended(OLD, parent=chain[-1]))
    chain.append(past.waiting(parent=chain[-1]))
    assert prune() == set(chain[-5:])
