"""A dispatch loop that a test steps by hand, all in its own thread and transaction."""

from django.db import transaction

from shunter_jobs.dispatcher.background import Background
from shunter_jobs.dispatcher.loop import DispatchLoop
from shunter_jobs.dispatcher.timing import Timing
from shunter_jobs.store.lease import Lease

TIMING = Timing(lost_after=20)


class InlineBackground(Background):
    def _submit(self, thread, task):
        with transaction.atomic():
            task()


def lead(clock, transport):
    lease = Lease.acquire("leader", 600)
    lease.now = clock
    return DispatchLoop(lease, TIMING, transport, InlineBackground(lease, wake=lambda: None))
