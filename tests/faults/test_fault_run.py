"""A short `./run bench chaos`."""

import pytest

from benchmarks.chaos.faults import KINDS, Fault, plan
from benchmarks.chaos.trial import Trial


@pytest.fixture(autouse=True)
def quiet_resends(caplog):
    caplog.set_level("ERROR", "urllib3")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_nothing_is_lost_or_repeated_through_every_kind_of_fault(tmp_path):
    faults = plan(len(KINDS), seed=1)
    found = Trial(1, 1_500, faults, faults_at_once=5, lost_after=2, keep_logs=tmp_path).run()
    assert {name: some[:5] for name, some in found.breaches.items() if some} == {}, tmp_path
    assert len(found.faults) == len(KINDS)
    assert 0 < found.packed < found.states.total()


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_nothing_is_lost_or_repeated_through_a_failover_and_back(tmp_path):
    faults = [Fault.kill_worker, Fault.restart_postgres, Fault.cut_site, Fault.restart_postgres]
    found = Trial(1, 400, faults, lost_after=2, postgres_failover=True, keep_logs=tmp_path).run()
    assert {name: some[:5] for name, some in found.breaches.items() if some} == {}, tmp_path
    assert found.faults["restart postgres"] == 2


@pytest.mark.slow
def test_the_checker_fails_when_dead_workers_are_never_given_up():
    faults = [Fault.kill_worker] * 2
    found = Trial(seed=1, jobs=1, faults=faults, lost_after=1, patience=3, recovery=False).run()
    assert found.breaches["No job is stuck"]
    assert (
        "grants are still held" in found.breaches["No process, slot or reservation is left over"][0]
    )
