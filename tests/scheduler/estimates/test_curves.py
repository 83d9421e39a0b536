import random
from math import exp

import pytest


def teach(learner, need, sizes, *, runs=60, noise=0.05, seed=0):
    rng = random.Random(seed)
    for _ in range(runs):
        size = rng.uniform(*sizes)
        value = need(size) * rng.lognormvariate(0, noise)
        learner.ran(value, size=size, memory=int(value * 1e9))


@pytest.mark.parametrize(
    ("need", "sizes", "beyond", "words"),
    [
        (lambda size: 5, (1, 100), 1e6, "constant"),
        (lambda size: 20 + size, (1, 100), 1e4, "linear"),
        (lambda size: size**2, (10, 100), 500, "size to the power 2.0"),
        (lambda size: 500 + size**2, (1, 100), 500, "size to the power 2.0"),
        (lambda size: size**0.5, (1, 1000), 5000, "size to the power 0.5"),
        (lambda size: 2**size / 1e4, (10, 20), 25, "exponential, doubling with every"),
        (lambda size: 30 + exp(size), (0.1, 8), 10, "exponential, doubling with every"),
    ],
)
def test_growth_is_found_and_carried_to_larger_sizes(learner, need, sizes, beyond, words):
    teach(learner, need, sizes)
    estimate, summary = learner.ask(beyond), learner.summary("t")
    assert summary.time_growth.startswith(words)
    assert summary.memory_growth.startswith(words)
    assert estimate.seconds == pytest.approx(need(beyond), rel=0.25)
    assert estimate.memory == pytest.approx(need(beyond) * 1e9, rel=0.25)
    assert estimate.memory_upper > need(beyond) * 1e9


@pytest.mark.parametrize("runs", [5, 15, 60])
def test_noise_is_seldom_taken_for_growth(new_learner, runs):
    shapes = []
    for seed in range(50):
        learner = new_learner()
        teach(learner, lambda size: 5, (20, 60), runs=runs, noise=0.5, seed=seed)
        shapes.append(learner.summary("t").time_growth)
    assert shapes.count("constant") >= 46
    assert not any(shape.startswith("exponential") for shape in shapes)


def test_far_beyond_the_sizes_seen_an_exponential_grows_only_in_proportion(learner):
    teach(learner, lambda size: exp(size) / 1e6, (1, 6))
    assert learner.summary("t").time_growth.startswith("exponential")
    assert learner.ask(2000).seconds == pytest.approx(2 * learner.ask(1000).seconds)


def test_outliers_do_not_bend_the_curve(learner):
    teach(learner, lambda size: size, (1, 100))
    learner.ran(5000, size=100)
    learner.ran(0.01, size=90)
    teach(learner, lambda size: size, (1, 50), runs=10)
    assert learner.ask(1000).seconds == pytest.approx(1000, rel=0.15)


def test_a_flood_of_small_jobs_does_not_erase_the_large_ones(learner):
    teach(learner, lambda size: 1 + size / 1e4, (1e5, 1e6), runs=3)
    teach(learner, lambda size: 1 + size / 1e4, (1, 100), runs=2000)
    assert learner.ask(1e6).memory == pytest.approx(101e9, rel=0.15)
    assert learner.ask(50).memory_upper < 1.5e9


def test_a_type_that_grows_with_size_follows_a_slowdown(learner):
    teach(learner, lambda size: size, (1, 100), runs=1000)
    teach(learner, lambda size: 3 * size, (1, 100), runs=8)
    assert learner.ask(50).seconds == pytest.approx(150, rel=0.15)


def test_growth_is_found_after_a_thousand_crashes(learner):
    teach(learner, lambda size: 0.001, (1, 100), runs=1000)
    teach(learner, lambda size: size, (1, 100), runs=200)
    for size in (20, 100, 300):
        assert learner.ask(size).seconds == pytest.approx(size, rel=0.2)
