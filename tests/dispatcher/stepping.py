"""Jobs that never run, and a dispatcher that a test steps over them."""

import pytest
from msgspec import Raw

from shunter.protocol.spec import Options, Ref, Submission, TypeSpec
from shunter_jobs.dispatcher import loop
from shunter_jobs.models import Change, Job
from shunter_jobs.services import submission
from shunter_jobs.store import changes, sql
from tests.dispatcher.inline import lead

SPEC = TypeSpec(name="step", schema={})


class Dispatcher:
    """It has no workers, and its clock stands still."""

    def __init__(self):
        now = sql.now().timestamp()
        self._loop = lead(lambda: now, self)

    def probe(self, sent_at):
        pass

    def step(self):
        self._loop.step(loop.Inbox(hinted=True))

    def come_to_rest(self):
        for _ in range(300):
            changes.release_deferred()
            self.step()
            if not Change.objects.exists():
                return
        pytest.fail("The dispatcher keeps making work for itself.")


def jobs(count=1, **options):
    arguments = [Raw(b"{}")] * count
    return Submission(type=SPEC.name, arguments=arguments, options=Options(**options), spec=SPEC)


def submit(**options):
    return Ref("job", submission.submit(jobs(**options), None))


def submit_batch(count):
    return Ref("batch", submission.submit_many(jobs(count), None).pk)


def rows(ref):
    return Job.objects.filter(**{"id" if ref.kind == "job" else "batch": ref.id})
