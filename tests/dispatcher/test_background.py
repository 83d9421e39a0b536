"""Work that the loop hands to its threads, and outcomes that are recorded there."""

import threading
from contextlib import closing, suppress
from functools import partial

import msgspec
import pytest

from shunter.protocol.spec import Child, Options, Ref, Submission
from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Report
from shunter_jobs.dispatcher import outcomes, registration, reports
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.dispatcher.loop import Inbox
from shunter_jobs.models import Attempt, Batch, Change, Grant, Job, Worker
from shunter_jobs.services import control, submission
from shunter_jobs.store import changes
from shunter_jobs.store.lease import Lease
from tests.dispatcher.inline import InlineBackground
from tests.dispatcher.test_protocol import SPEC, Network, start_one
from tests.harness import eventually


def jobs(count=1, **options):
    arguments = [msgspec.Raw(b"{}")] * count
    return Submission(type=SPEC.name, arguments=arguments, options=Options(**options), spec=SPEC)


@pytest.mark.django_db(transaction=True)
def test_a_task_begins_only_once_the_step_that_asked_for_it_has_committed():
    lease, done, seen = Lease.acquire("leader", 60), threading.Event(), []
    with closing(Background(lease, wake=done.set)) as background:
        with suppress(LookupError), lease.fenced():
            background.run(Thread.OUTCOMES, lambda: seen.append("a step that was undone"))
            raise LookupError
        with lease.fenced():
            background.run(Thread.OUTCOMES, lambda: seen.append(Change.objects.count()), then=max)
            changes.note(Change.Kind.CONFIG)
        assert done.wait(30)
    assert seen == [1]


def start(network):
    """Returns the worker and the grant of the one job that is ready."""
    while not Grant.objects.exists() or network.flight:
        if network.flight:
            network.deliver(network.flight.pop(0))
        else:
            network.wait(0.3)
    grant = Grant.objects.get()
    return network.workers[grant.worker_id], grant


@pytest.mark.django_db
def test_an_outcome_with_children_frees_its_dependants_though_the_lead_changes_at_once():
    network = Network(seed=0)
    network.run_without_faults(rounds=6, seconds=1)
    batch = submission.submit_many(jobs(), None)
    parent = batch.jobs.get().pk
    for awaited in Ref("job", parent), Ref("batch", batch.pk):
        submission.submit(jobs(after=(awaited,)), None)
    worker, grant = start(network)
    for _ in range(3):
        network.wait(0.3)
    network.flight.clear()
    worker.work.clear()
    worker.taken.clear()
    end = End(parent, Outcome.SUCCEEDED, 0, 1, result=msgspec.Raw(b"1"))
    end.children = [Child(jobs(), batch=False)]
    worker.protocol.report(Report(grant.pk, [end]))
    network.speak(worker)
    network.deliver(network.flight.pop())
    assert Job.objects.get(id=parent).state == "succeeded"
    network.take_over()
    network.finish_and_check()
    assert Batch.objects.get(id=batch.pk).finished_at


@pytest.mark.django_db
def test_a_late_copy_of_a_packs_first_report_does_not_displace_its_last(monkeypatch):
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    worker, grant, pack = network.take_a_pack()
    ends = [End(work.job, Outcome.SUCCEEDED, 0, 1e-3, result=msgspec.Raw(b"1")) for work in pack]
    ends[1].children = [Child(jobs(), batch=False)]
    updates = []
    for report in Report(grant, ends[:1], running=ends[1].job), Report(grant, ends[:2]):
        worker.protocol.report(report)
        network.speak(worker)
        updates.append(network.flight.pop())
    updates[1][1].reports.append(Report(0, []))  # so that neither is a repeat of the other
    waiting = []
    with monkeypatch.context() as patch:
        patch.setattr(InlineBackground, "_submit", lambda _, thread, task: waiting.append(task))
        patch.setattr(outcomes, "_lock", lambda completions: [])  # as if a user held its jobs
        for update in reversed(updates):
            network.deliver(update)
        for task in waiting:
            task()
    network.run_without_faults(rounds=1, seconds=0.3)  # before the worker repeats itself
    network.finish_and_check()


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(3))
def test_outcomes_in_bulk_harm_no_job_however_late_they_are_stored(seed, monkeypatch):
    network, waiting = Network(seed), []
    at_once = InlineBackground._submit

    def later(background, thread, task):
        if thread is Thread.BULK_OUTCOMES:
            waiting.append(task)
        else:
            at_once(background, thread, task)

    monkeypatch.setattr(reports, "_BULK_ENDS", 2)
    monkeypatch.setattr(reports, "_STEP_ENDS", 5)
    stored_late = 0
    with monkeypatch.context() as patch:
        patch.setattr(InlineBackground, "_submit", later)
        for _ in range(30):
            network.submit(8)
            network.run_with_faults(steps=20)
            stored_late += len(waiting)
            while waiting:
                waiting.pop(0)()
    assert stored_late
    network.finish_and_check()


@pytest.mark.django_db
def test_a_success_that_comes_while_its_loss_is_being_stored_is_kept(monkeypatch):
    network, waiting = Network(seed=0), []
    job, name, grant = start_one(network, once=True)
    with monkeypatch.context() as patch:
        patch.setattr(reports, "_BULK_ENDS", 1)
        patch.setattr(InlineBackground, "_submit", lambda _, thread, task: waiting.append(task))
        network.workers[name] = worker = network.give_up(name)
        network.end(worker, grant, Outcome.SUCCEEDED)
        network.speak(worker)
        network.deliver(network.flight.pop())
    for task in waiting:
        task()
    network.run_without_faults(rounds=2)  # before the worker repeats itself
    network.run_without_faults(rounds=8, seconds=0.5)
    assert list(job.attempts.values_list("outcome", flat=True)) == ["succeeded"]


@pytest.mark.django_db
def test_a_worker_that_returns_before_its_loss_is_stored_is_live_afterwards(monkeypatch):
    network, waiting = Network(seed=0), []
    with monkeypatch.context() as patch:
        patch.setattr(InlineBackground, "_submit", lambda _, thread, task: waiting.append(task))
        patch.setattr(registration, "deregister", lambda id, lost: None)  # as if it met a lock
        network.workers = {"worker0": network.give_up("worker0")}
        network.run_without_faults(rounds=4, seconds=1)
    for task in waiting:
        task()
    network.run_without_faults(rounds=6, seconds=1)
    assert Worker.objects.get(id="worker0").ended_at is None


@pytest.mark.django_db(transaction=True)
def test_what_the_loop_does_while_outcomes_are_stored_in_bulk_is_not_missed(monkeypatch):
    network = Network(seed=0)
    network.run_without_faults(rounds=6)
    worker, grant, pack = network.take_a_pack()
    batch = Job.objects.get(id=pack[0].job).batch
    written, may_commit, done = threading.Event(), threading.Event(), threading.Event()
    record_ends = outcomes.record_ends

    def slowly(decided):
        recorded = record_ends(decided)
        written.set()
        assert may_commit.wait(30)
        return recorded

    ends = [End(work.job, Outcome.SUCCEEDED, 0, 1e-3, result=msgspec.Raw(b"1")) for work in pack]
    with monkeypatch.context() as patch, closing(network.loop._background) as background:
        patch.setattr(reports, "_BULK_ENDS", 2)
        patch.setattr(outcomes, "record_ends", slowly)
        patch.setattr(InlineBackground, "_submit", Background._submit)
        patch.setattr(background, "_wake", done.set)
        worker.protocol.report(Report(grant, ends))
        network.speak(worker)
        network.deliver(network.flight.pop())
        assert written.wait(30)

        dependant = submission.submit(jobs(after=(Ref("job", pack[0].job),)), None)
        control.cancel(batch.jobs.exclude(id__in=[work.job for work in pack]), None)
        network.loop.step(Inbox(hinted=True))
        assert Job.objects.get(id=dependant).blocked
        assert not Attempt.objects.filter(job=pack[0].job)
        may_commit.set()
        assert done.wait(30)

    network.take_over()
    network.finish_and_check()
    assert Job.objects.get(id=dependant).state == "succeeded"
    assert Batch.objects.get(id=batch.pk).finished_at


@pytest.mark.django_db(transaction=True)
def test_tasks_that_overlap_commit_in_the_order_of_their_inserts():
    inserted, finished, ended = [], [], threading.Semaphore(0)
    with closing(Background(Lease.acquire("leader", 600), ended.release)) as background:
        with background.turn:  # as in a step of the loop
            for number in range(20):
                background.run(
                    Thread.BULK_OUTCOMES,
                    partial(int, number),
                    insert=lambda number: inserted.append(number) or number,
                    finish=finished.append,
                    then=print,
                )
            eventually(lambda: len(inserted) == 2)
            assert not finished
        assert all(ended.acquire(timeout=30) for _ in range(20))
    assert finished == inserted
