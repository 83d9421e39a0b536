"""What the dispatcher stores for one attempt. `dispatcher/test_pipelines.py` runs such jobs."""

from contextlib import nullcontext

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from msgspec import Raw

from shunter import InvalidInput, limits
from shunter.protocol.spec import Child, Options, Ref, Submission, TypeSpec
from shunter_jobs.models import Change, Dependency, Job, JobType, Watch
from shunter_jobs.services import submission
from shunter_jobs.services.submission import children
from shunter_jobs.store import sql

pytestmark = pytest.mark.django_db

SPEC = TypeSpec(name="step", schema={})


def child(*siblings, batch_of=None, notify=None):
    options = Options(after=tuple(Ref("sibling", place) for place in siblings), notify=notify)
    arguments = [Raw(b"{}")] * (batch_of or 1)
    jobs = Submission(type=SPEC.name, arguments=arguments, options=options, spec=SPEC)
    return Child(jobs, batch_of is not None)


@pytest.fixture
def parent():
    return submission.submit(child().submission, None)


def test_children_wait_for_the_siblings_that_they_name(parent):
    children.submit(parent, [child(), child(0), child(1, batch_of=1), child(2), child(3, 0, 2)])
    a, b, in_batch, c, d = Job.objects.filter(parent=parent).order_by("id")
    assert list(Dependency.objects.order_by("id").values_list("job", "parent", "parent_batch")) == [
        (b.pk, a.pk, None),
        (in_batch.pk, b.pk, None),
        (c.pk, None, in_batch.batch_id),
        (d.pk, c.pk, None),
        (d.pk, a.pk, None),
        (d.pk, None, in_batch.batch_id),
    ]


def test_a_long_chain_takes_few_statements(parent):
    with CaptureQueriesContext(connection) as queries:
        children.submit(parent, [child(), *map(child, range(6_000))])
    assert len(queries) < 100
    ids = list(Job.objects.filter(parent=parent).order_by("id").values_list("id", flat=True))
    assert list(Dependency.objects.order_by("job").values_list("parent", flat=True)) == ids[:-1]


def test_children_that_notify_or_wait_for_stored_jobs_take_few_statements(admin_user):
    parent = submission.submit(child().submission, admin_user)
    later = [child(place, notify=True) for place in range(100)]
    with CaptureQueriesContext(connection) as queries:
        children.submit(parent, [*[child()] * 100, child(batch_of=1), *later])
    assert len(queries) < 30
    assert Watch.objects.count() == Dependency.objects.count() == 100


def test_children_are_read_as_a_stream(parent):
    """Postgres would end a transaction that is left idle while all are prepared."""

    def stream():
        yield from [child()] * (sql.SLICE + 1)
        assert Job.objects.filter(parent=parent).count() == sql.SLICE

    children.submit(parent, stream())


def test_many_children_take_turns_with_other_work(parent):
    Change.objects.all().delete()
    children.submit(parent, [child()] * (2 * sql.SLICE) + [child(batch_of=1)])
    assert list(Change.objects.order_by("id").values_list("turn", flat=True)) == [0, 1, 2]


def after(*refs):
    waiting = child()
    waiting.submission.options = Options(after=refs)
    return waiting


@pytest.mark.parametrize("staff", [True, False, None])
def test_a_child_waits_only_for_what_its_parent_was_given_or_its_owner_may_see(
    django_user_model, staff
):
    owner = (
        None if staff is None else django_user_model.objects.create(username="o", is_staff=staff)
    )
    stranger = django_user_model.objects.create(username="stranger")
    JobType.objects.create(name=SPEC.name, description=SPEC, public=True)

    def work_of(user):
        batch = submission.submit_many(child(batch_of=1).submission, user)
        job = submission.submit(child().submission, user)
        return Ref("job", job), Ref("batch", batch.pk), Ref("job", batch.jobs.get().pk)

    given, own, foreign = work_of(owner), work_of(owner), work_of(stranger)
    parent = submission.submit(after(*given[:2]).submission, owner)
    children.submit(parent, [after(*given, Ref("job", parent))])
    for ref in (*own, *foreign):
        allowed = staff is False and ref in own
        with nullcontext() if allowed else pytest.raises(InvalidInput, match="to wait for"):
            children.submit(parent, [after(ref)])


@pytest.mark.parametrize("last", [child(1), child(2), child(-1), child(1, batch_of=1)])
def test_a_child_cannot_wait_for_itself_or_a_later_one(parent, last):
    with pytest.raises(InvalidInput, match="no sibling"):
        children.submit(parent, [child(), last])


TOO_MANY = {
    "jobs": [child(), child(batch_of=limits.CHILDREN)],
    "batches": [child(batch_of=1)] * 3,
    "dependencies": [*[child()] * 3, child(0, 1, 2, batch_of=limits.CHILD_DEPENDENCIES // 3 + 1)],
}


@pytest.mark.parametrize("what", TOO_MANY)
def test_what_one_attempt_submits_is_limited(parent, what, monkeypatch):
    monkeypatch.setitem(children._LIMITS, "batches", 2)
    with pytest.raises(InvalidInput, match=f"{what} are too many"):
        children.submit(parent, TOO_MANY[what])
