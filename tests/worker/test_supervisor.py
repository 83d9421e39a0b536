from contextlib import suppress
from unittest.mock import Mock

import pytest
from msgspec import Raw

from shunter.protocol.wire import Grant, Offer, Resources, Work
from shunter.worker.celery.consumer import JobsFailed
from shunter.worker.executor.pack_slot import PackSlot
from shunter.worker.supervisor import Supervisor


@pytest.mark.parametrize("fault", [RuntimeError("a bug"), MemoryError(), SystemExit()])
def test_a_fault_in_the_worker_frees_the_slot_and_reports_the_job_lost(fault):
    offer = Offer(1, "type", Resources(1, 1))
    slot = PackSlot(Grant(1, [Work(7, 1, Raw(b"{}"))]), 0.0, 1, Mock())
    admission = Mock(wait_for_grant=lambda _: (offer, slot))
    pool = Mock(take=Mock(side_effect=fault))
    with suppress(JobsFailed, SystemExit):
        Supervisor(admission, pool).run(offer.id)
    released, report, _ = admission.release.call_args.args
    assert released is offer
    assert [(end.job, end.outcome) for end in report.ends] == [(7, "lost")]
