import pytest

from shunter_scheduler.estimates import Declared, Estimator, Sample

GIB = 2**30


def test_a_failure_alone_covers_that_size_and_larger(learner):
    learner.observe_failure_alone("t", 100, 8 * GIB)
    learner.observe_failure_alone("t", 500, 32 * GIB)
    assert [learner.too_large("t", size) for size in (99, 100, 600)] == [None, 8 * GIB, 32 * GIB]
    assert learner.too_large("other", 600) is None


def test_only_as_large_a_job_in_as_little_memory_lifts_the_limit(learner):
    learner.observe_failure_alone("t", 100, 8 * GIB)
    learner.ran(size=50, memory=GIB)
    learner.ran(size=100, memory=12 * GIB)
    learner.ran(size=100, memory=GIB, complete=False)
    assert learner.too_large("t", 100) == 8 * GIB
    version = learner.version("t")
    learner.ran(size=100, memory=GIB)
    assert learner.too_large("t", 100) is None
    assert learner.version("t") > version


def test_one_bad_job_among_good_ones_of_its_size_sets_no_limit_but_two_in_a_row_do(learner):
    learner.ran(size=100, memory=GIB)
    learner.observe_failure_alone("t", 100, 8 * GIB)
    assert learner.too_large("t", 100) is None
    learner.observe_failure_alone("t", 100, 8 * GIB)
    assert learner.too_large("t", 100) == 8 * GIB


def test_what_is_learned_from_the_tiniest_declaration_can_be_saved_and_read():
    estimator, declared = Estimator(), Declared(seconds=1e-320)
    estimator.observe("t", Sample(1, 2.0, None, None, declared, complete=True))
    assert Estimator(estimator.changed()).estimate("t", 1, declared).seconds == pytest.approx(2)


@pytest.mark.parametrize(
    "lie", [Declared(own_size=True), Declared(seconds=1e-3, own_seconds=True)], ids=["size", "time"]
)
def test_what_one_user_declares_changes_nothing_for_others(lie):
    estimator = Estimator()
    for _ in range(30):
        for declared in (Declared(), Declared(seconds=20)):
            estimator.observe("t", Sample(100, 10.0, GIB, None, declared, complete=True), "ann")

    def of_others():
        declared = Declared(), Declared(seconds=20), Declared(seconds=5, own_seconds=True)
        found = [estimator.estimate("t", 100, each, "ann") for each in declared]
        return [(e.seconds, e.memory_upper // GIB) for e in found], estimator.too_large("t", 100)

    before = of_others()
    size, seconds, memory = (0, 1000.0, 7 * GIB) if lie.own_size else (100, 10.0, GIB)
    for _ in range(30):
        estimator.observe("t", Sample(size, seconds, memory, None, lie, complete=True), "bob")
    for _ in range(2):
        estimator.observe_failure_alone("t", size, 8 * GIB, "bob")
    estimator = Estimator(estimator.changed())
    assert of_others() == before
    assert estimator.too_large("t", 100, "ann") is None
    assert estimator.too_large("t", 100, "bob") == 8 * GIB
    assert estimator.estimate("t", size, lie, "bob").seconds == pytest.approx(seconds)


def test_a_type_whose_jobs_all_declare_their_sizes_has_a_summary():
    estimator = Estimator()
    estimator.observe("t", Sample(5, 2.0, GIB, None, Declared(own_size=True), True), "ann")
    summary = estimator.summary("t")
    assert (summary.samples, summary.estimate.seconds) == (1, pytest.approx(2))
