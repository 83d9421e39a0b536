"""Waiting for a job and all its descendants, between the dispatcher's steps."""

import random
from datetime import timedelta

import msgspec
import pytest
from django.db.models.functions import Now
from msgspec.structs import replace

from shunter import InvalidInput
from shunter.protocol.spec import Child, Ref
from shunter.protocol.states import FINAL
from shunter_jobs.models import Dependency, Job, TreeMember
from shunter_jobs.services import control, submission
from shunter_jobs.services.submission import children
from shunter_jobs.store import changes, dependencies, parent_results, sql, transitions, trees
from tests.dispatcher.stepping import Dispatcher, jobs, rows, submit

pytestmark = pytest.mark.django_db


def tree(ref):
    return replace(ref, tree=True)


def end(ref, kids=0, state="succeeded"):
    """As an outcome does, which notes only the jobs that something waits for."""
    children.submit(ref.id, [Child(jobs(), batch=False)] * kids)
    rows(ref).update(state=state, finished_at=Now(), result=ref.id)
    changes.note_jobs(transitions.with_dependants([ref.id]))
    return [Ref("job", id) for id in sorted(trees.children([ref.id]))]


def state_of(ref, dispatcher):
    dispatcher.come_to_rest()
    return rows(ref).get().state


def test_a_job_waits_for_the_last_descendant_and_then_reads_them_all(dispatcher, monkeypatch):
    monkeypatch.setattr(parent_results, "PAGE_ROWS", 3)
    before, root = submit(), submit()
    end(before)
    report = submit(after=(tree(root), before))
    assert state_of(report, dispatcher) == "new"
    first, *others = end(root, kids=5)
    [last] = end(first, kids=1)
    for job in others:
        end(job)
    assert state_of(report, dispatcher) == "new"
    assert dependencies.awaited([report.id]) == {report.id: f"the tree of job {root.id}"}
    end(last)
    assert state_of(report, dispatcher) == "queued"

    read, cursor = [], (0, 0)
    while cursor:
        page = parent_results.read([report.id], cursor)[report.id]
        read += [result for _, _, result, _ in msgspec.json.decode(page.entries)]
        cursor = page.next
    assert read == [job.id for job in (root, first, *others, last, before)]


def test_a_failure_cancels_the_dependant_once_all_have_ended_and_a_retry_revives_it(dispatcher):
    root = submit()
    report, cleanup = submit(after=(tree(root),)), submit(after_finished=(tree(root),))
    broken, slow = end(root, kids=2)
    end(broken, state="failed")
    assert state_of(report, dispatcher) == "new"
    end(slow)
    assert (state_of(report, dispatcher), state_of(cleanup, dispatcher)) == ("cancelled", "queued")
    assert f"the tree of job {root.id}" in rows(report).get().reason

    changes.note_jobs(range(-sql.SLICE, 0))  # a large write, behind which the retry's note waits
    control.retry(rows(broken), None)
    later = submit(after_finished=(tree(root),))
    assert (state_of(report, dispatcher), state_of(later, dispatcher)) == ("new", "new")
    [late] = end(broken, kids=1)
    assert state_of(report, dispatcher) == "new"
    end(late)
    assert (state_of(report, dispatcher), state_of(later, dispatcher)) == ("queued", "queued")


def test_descendants_inherit_and_endanger_for_as_long_as_the_job_waits(dispatcher):
    root = submit()
    old, other = end(root, kids=2)
    deadline = sql.now() + timedelta(hours=1)
    report = submit(after=(tree(root),), priority=9, deadline=deadline)
    dispatcher.come_to_rest()
    [young] = end(other, kids=1)
    dispatcher.come_to_rest()
    for job in rows(old) | rows(young):
        assert job.inherited_priority == 9
        assert job.inherited_deadline <= deadline
    assert dependencies.endangered({young.id: deadline.timestamp() + 60}, 10) == [report.id]
    control.cancel(rows(report), None)
    dispatcher.come_to_rest()
    assert {job.inherited_priority for job in rows(old) | rows(young)} == {None}


def test_many_dependants_share_one_list_of_members(dispatcher):
    root = submit()
    batch = submission.submit_many(jobs(10, after=(tree(root),)), None)
    for job in end(root, kids=10):
        end(job)
    dispatcher.come_to_rest()
    assert {job.state for job in batch.jobs.all()} == {"queued"}
    assert (Dependency.objects.count(), TreeMember.objects.count()) == (10, 11)


def test_a_child_may_wait_for_a_siblings_tree_but_not_for_its_own():
    root, stranger = submit(), submit()
    [parent] = end(root, kids=1)
    first = Child(jobs(), batch=False)
    children.submit(parent.id, [first, Child(jobs(after=(Ref("sibling", 0, True),)), batch=False)])
    assert Dependency.objects.get(tree=True).parent.parent_id == parent.id
    for ref, refusal in (root, "for itself"), (parent, "for itself"), (stranger, "no job"):
        with pytest.raises(InvalidInput, match=refusal):
            children.submit(parent.id, [Child(jobs(after=(tree(ref),)), batch=False)])


def test_a_cancel_reaches_what_a_job_submits_before_it_stops():
    root = submit()
    running, waiting = end(root, kids=2)
    rows(running).update(state="running")
    assert control.cancel_tree(root.id, None) == 2
    rows(running).update(state="running", cancel_requested=True, finished_at=None)  # as if granted
    late = end(running, kids=2)
    assert {rows(job).get().state for job in (waiting, *late)} == {"cancelled"}


def test_a_cancel_follows_a_tree_that_grows_meanwhile(monkeypatch):
    root, walk = submit(), trees.members
    growing = [root]

    def overtaken(roots):
        found = walk(roots)
        if len(growing) < 4:
            growing.extend(end(growing[-1], kids=1))
        return found

    monkeypatch.setattr(trees, "members", overtaken)
    assert control.cancel_tree(root.id, None) == 1
    assert rows(growing[3]).get().state == "cancelled"


@pytest.mark.parametrize(
    ("dispatcher", "seed"),
    [(sql.SLICE, 0), (sql.SLICE, 1), (2, 2), (4, 3)],
    indirect=["dispatcher"],
)
def test_whatever_happens_a_job_is_freed_just_when_its_tree_has_ended(dispatcher, seed):
    draw, members, waiting = random.Random(seed), [submit()], {}
    members += end(members[0], kids=3)
    for turn in range(80):
        job = draw.choice(members[-8:] if draw.random() < 0.7 else members)
        match draw.choice(["wait", "end", "end", "end", "cancel", "retry", "step"]):
            case "wait":
                waiting[submit(after_finished=(tree(job),))] = job
            case "end" if rows(job).get().state == "queued":
                state = draw.choice(["succeeded", "succeeded", "failed"])
                members += end(job, draw.randint(0, 3) if state == "succeeded" else 0, state)
            case "cancel":
                control.cancel(rows(job), None)
            case "retry":
                dispatcher.come_to_rest()
                check(waiting)
                control.retry(rows(job), None)
            case "step":
                dispatcher = Dispatcher() if turn % 3 == 0 else dispatcher
                dispatcher.step()
    dispatcher.come_to_rest()
    check(waiting)


def check(waiting):
    for dependant, root in list(waiting.items()):
        states = {job.state for job in Job.objects.filter(id__in=trees.members([root.id]))}
        has_ended = states <= set(FINAL)
        assert rows(dependant).get().state == ("queued" if has_ended else "new")
        if has_ended:
            del waiting[dependant]
