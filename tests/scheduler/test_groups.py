"""A worker that serves several groups."""

from msgspec import structs

from tests.scheduler.driver import Driver, worker

BOTH = structs.replace(worker("both", slots=4, group="a"), other_groups=("b",))


def test_it_runs_the_jobs_of_each_and_of_no_other():
    driver = Driver(BOTH)
    *served, other = [driver.add(group=group) for group in ("a", "b", None, "c")]
    assert sorted(driver.start()) == served
    assert "no worker of group c" in driver.why(other).reason


def test_a_job_of_its_second_group_is_not_offered_to_the_whole_first_one():
    driver = Driver(BOTH, worker("only", slots=4, group="a"))
    driver.add(group="b")
    [offer] = driver.offers()
    assert (offer.run.worker.id, offer.shared) == ("both", False)


def test_it_rests_only_when_all_of_them_are_paused():
    driver = Driver(BOTH)
    paused, *free = [driver.add(group=group) for group in ("a", "b", None)]
    driver.offers()
    driver.scheduler.set_paused(set(), {"a"}, driver.now)
    assert driver.why(paused).reason.endswith("group a is paused")
    driver.scheduler.set_paused(set(), {"a", "b"}, driver.now)
    assert driver.start() == []
    driver.scheduler.set_paused(set(), {"a"}, driver.now)
    assert sorted(driver.start()) == free
