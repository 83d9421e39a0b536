import random
from math import inf, isfinite, nan

import pytest

GIB = 2**30


def test_a_new_type_is_guessed_from_its_users_jobs_and_else_from_other_types(learner):
    learner.ran(1000, type="slow", memory=GIB, user="analyst")
    for _ in range(500):
        learner.ran(0.1, type="quick", memory=GIB, user="crawler")
    assert learner.ask(user="analyst").seconds == pytest.approx(1000)
    assert learner.ask(user="newcomer").seconds == pytest.approx(10)
    assert learner.ask(user="crawler").seconds_upper > 10
    assert learner.ask().memory_upper > GIB


def test_the_version_rests_while_runs_are_steady_and_rises_when_they_change(learner):
    rng = random.Random(0)

    def steady(seconds, runs):
        for _ in range(runs):
            took = seconds * rng.uniform(0.95, 1.05)
            learner.ran(took, size=rng.randint(20, 60), memory=GIB, cpu=took)
        return learner.version("t")

    settled = steady(10, 100)
    assert steady(10, 1000) == settled
    learner.ran(500, type="other")
    assert learner.version("t") == settled
    assert steady(20, 5) > settled


def test_an_estimate_cached_on_the_version_stays_close(learner):
    rng, version, cached = random.Random(0), None, None
    for run in range(2000):
        fresh = learner.ask(50)
        if learner.version("t") != version:
            version, cached = learner.version("t"), fresh
        assert 1 / 1.6 < cached.seconds / fresh.seconds < 1.6
        assert cached.memory_upper > 0.98 * fresh.memory_upper
        size = rng.uniform(1, 100)
        need = size * 1.002**run * rng.lognormvariate(0, 0.1)
        learner.ran(need, size=size, memory=int(need * GIB))


def test_a_new_types_version_follows_the_guess_and_never_falls(learner):
    versions = [learner.version("t")]
    for type in ("other", "t"):
        learner.ran(100, type=type)
        versions.append(learner.version("t"))
    learner.reset("t")
    assert versions[0] < versions[1] < versions[2] < learner.version("t")


def test_a_reset_forgets_the_type_and_is_saved(learner, new_learner):
    learner.ran(10)
    learner.observe_failure_alone("t", 100, GIB)
    saved = learner.changed()
    learner.reset("t")
    for estimator in (learner, new_learner(saved | learner.changed())):
        assert estimator.ask().samples == 0
        assert estimator.too_large("t", 100) is None


def test_estimates_survive_a_restart_in_bounded_space(learner, new_learner):
    rng = random.Random(0)
    for _ in range(3000):
        size, declared = rng.lognormvariate(3, 2), rng.choice([None, 60, rng.uniform(1, 1e4)])
        learner.ran(size, size=size, memory=int(size * 1e6), cpu=size / 3, declared=declared)
    learner.observe_failure_alone("t", 1e9, GIB)
    saved = learner.changed()
    assert learner.changed() == {}
    assert len(saved["t"]) < 64_000
    restarted = new_learner(saved)
    assert restarted.summary("t") == learner.summary("t")
    assert restarted.too_large("t", 1e9) == GIB
    for estimator in (learner, restarted):
        estimator.ran(3, size=7, memory=GIB, declared=60)
    assert restarted.ask(500, seconds=60) == learner.ask(500, seconds=60)


def test_the_summary_shows_accuracy_and_wasted_memory(learner):
    assert learner.summary("t").time_growth == "unknown"
    for seconds in (50, 50, 50, 200):
        learner.ran(seconds, size=7, memory=GIB, declared=100)
    summary = learner.summary("t")
    assert summary.recent == [(100, 50), (50, 50), (50, 50), (50, 200)]
    assert (summary.median_error, summary.within_upper) == (None, 0.75)
    assert (summary.samples, summary.typical_size, summary.memory_used) == (4, 7, GIB)
    learner.ran(100, size=7, memory=GIB, declared=100)
    predicted, _ = learner.summary("t").recent[-1]
    assert learner.summary("t").median_error == pytest.approx(abs(predicted - 100) / 100)


@pytest.mark.parametrize("seed", range(30))
def test_any_measurements_give_finite_ordered_estimates_that_can_be_saved(new_learner, seed):
    rng, learner = random.Random(seed), new_learner()

    def number():
        odd = rng.choice([0, -1, nan, inf, 1e-300, 1e300, 1 + 1e-15, 1])
        return odd if rng.random() < 0.2 else 10 ** rng.uniform(-seed, seed)

    for _ in range(80):
        size = number()
        follows_size = size * size if seed % 2 else number()
        learner.ran(
            follows_size,
            size=size,
            memory=rng.choice([None, 0, rng.getrandbits(70)]),
            cpu=number(),
            cpu_wait=number(),
            declared=rng.choice([None, 0, 1e-6, 1e9]),
            complete=rng.random() < 0.9,
        )
        estimate = learner.ask(number(), seconds=rng.choice([None, 60]))
        assert 0 < estimate.seconds <= estimate.seconds_upper <= 1e9
        assert 0 <= estimate.memory <= estimate.memory_upper < 2**63
        assert estimate.cpus > 0
        assert isfinite(estimate.cpus)
    assert new_learner(learner.changed()).summary("t") == learner.summary("t")
