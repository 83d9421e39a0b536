"""Work that the loop hands to its threads, and outcomes that are recorded there."""

import threading
from contextlib import closing, suppress

import msgspec
import pytest

from shunter.protocol.spec import Options, Submission
from shunter_jobs.dispatcher.background import Background, Thread
from shunter_jobs.models import Change
from shunter_jobs.store import changes
from shunter_jobs.store.lease import Lease
from tests.dispatcher.test_protocol import SPEC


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
