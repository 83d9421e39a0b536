"""Parents' results and children that travel in parts, through a worker that has no site."""

import pytest

from shunter import JobFailed, limits
from shunter.protocol.states import State
from shunter_jobs.store.parent_results import PAGE_ROWS
from tests.workloads import large

MANY = 2_000  # children, which take several slices


@pytest.fixture(scope="module", autouse=True)
def _worker(shared_installation):
    env = {"SHUNTER_TOKEN": None, "SHUNTER_URL": None}
    worker = shared_installation.worker(large.__name__, slots=2, env=env)
    yield
    worker.stop()


def test_parents_that_take_several_pages_arrive_whole_and_in_order(installation):
    length = limits.RESULT_BYTES - 100
    last = large.produce.submit(-1, length)
    many = large.produce.submit_many({"number": n} for n in range(PAGE_ROWS + 10))
    few = large.produce.submit_many({"number": n, "length": length} for n in range(2))
    first = large.produce.submit(-2)
    assert large.gather.options(after=[first, many, few, last]).submit().result(60) == [
        [-2, 0],
        *([n, 0] for n in range(PAGE_ROWS + 10)),
        *([n, length // 2] for n in (0, 1, -1)),
    ]


@pytest.mark.slow
def test_the_limit_on_parents_results_holds_as_they_are_when_read(installation, group):
    parents = large.produce.options(group=group).submit_many({"number": n} for n in range(70))
    parents.cancel()
    dependant = large.gather.options(after_finished=parents, start_at="1h").submit()
    installation.sql(
        "UPDATE shunter_job SET result = to_json(repeat('x', %s)) WHERE batch_id = %s",
        [limits.RESULT_BYTES - 2, parents.id],
    )
    installation.sql("UPDATE shunter_job SET start_at = now() WHERE id = %s", [dependant.id])
    with pytest.raises(JobFailed, match="over the limit of 64 MiB"):
        dependant.result(60)


@pytest.mark.parametrize("clash", [False, True])
def test_children_that_travel_in_slices_are_stored_all_or_none(installation, clash):
    parent = large.scatter.submit(MANY, clash)
    assert parent.wait(60) == (State.FAILED if clash else State.SUCCEEDED)
    numbers = installation.sql(
        "SELECT (args::json ->> 'number')::int FROM shunter_job WHERE parent_id = %s ORDER BY id",
        [parent.id],
    )
    assert numbers == ([] if clash else [(number,) for number in range(MANY)])
    assert not installation.sql("SELECT FROM shunter_childslice")
