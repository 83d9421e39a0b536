import pytest
from msgspec import structs

from shunter.errors import InvalidInput
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.policies import POLICIES, Policy
from tests.scheduler.driver import Driver, worker


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ("fifo", [1, 2, 3, 4]),
        ("priority", [2, 3, 1, 4]),
        ("spt", [4, 3, 2, 1]),
        ("edf", [3, 1, 2, 4]),
        ("ratio", [3, 4, 2, 1]),
        ("weighted", [3, 1, 2, 4]),
    ],
)
def test_each_named_policy_orders_by_its_formula(policy, order):
    driver = Driver(worker("a"), policy=policy)
    driver.add(100, priority=3, due_in=900)
    driver.add(50, priority=9)
    driver.add(10, priority=8, due_in=500)
    driver.add(5, priority=1)
    assert driver.drain() == order


@pytest.mark.parametrize("policy", ["ratio", "smart"])
def test_short_important_jobs_overtake_a_long_one_with_only_declared_times(policy):
    driver = Driver(worker("a"), policy=policy, estimates=Estimator())
    for minutes, priority in (120, 3), (10, 10), (2, 8):
        driver.add(minutes * 60, priority=priority)
    assert driver.drain() == [3, 2, 1]


@pytest.mark.parametrize("policy", ["spt", "ratio", "weighted", "smart"])
def test_a_zero_estimate_goes_first(policy):
    driver = Driver(worker("a"), policy=policy)
    driver.add(1, priority=10, due_in=0)
    instant = driver.add(0, priority=1)
    assert driver.drain()[0] == instant


@pytest.mark.parametrize("policy", ["weighted", "smart"])
def test_a_waiting_job_rises_as_its_deadline_nears(policy):
    def first_after(wait):
        driver = Driver(worker("a"), policy=policy)
        blocker = driver.add(10)
        driver.start()
        driver.add(10, priority=2, due_in=1_000_000)
        driver.add(10, priority=9)
        driver.offers()
        driver.now += wait
        driver.finish(blocker)
        return driver.start()

    assert first_after(1) == [3]
    assert first_after(999_985) == [2]


@pytest.mark.parametrize("policy", POLICIES)
def test_urgent_newest_first_then_dedicated_then_general(policy):
    driver = Driver(worker("a", group="g"), policy=policy)
    general = driver.add_many(3, 1, priority=10)
    dedicated = driver.add_many(3, 5, group="g", priority=2)
    urgent = [driver.add(9, urgent=True, priority=n, user=n % 2) for n in (3, 1, 2, 1)]
    assert driver.drain() == urgent[::-1] + dedicated + general


def test_fifo_is_strict_across_users_types_and_packs():
    driver = Driver(worker("a"), policy="fifo")
    driver.estimates.learn("tiny", seconds=lambda size: 1e-4)
    jobs = [
        driver.add(type="tiny" if n % 7 else "t", user=n // 5 % 3, due_in=500 - n)
        for n in range(90)
    ]
    assert driver.drain() == jobs


def test_size_reorders_equal_jobs_only_once_time_depends_on_it():
    driver = Driver(worker("a"))
    driver.estimates.learn("t")
    jobs = [driver.add(size=size) for size in (900, 8, 4000, 70, 2, 300)]
    assert driver.start() + driver.step() == jobs[:2]
    driver.estimates.learn("t", seconds=lambda size: size)
    driver.teach(jobs[0], 900)
    assert [driver.jobs[id].size for id in driver.drain()] == [2, 70, 300, 4000]


def test_a_high_priority_job_starts_next_however_long_others_have_waited():
    driver = Driver(worker("a"))
    blocker = driver.add()
    driver.start()
    driver.add_many(20, 0.01, priority=4)
    driver.now += 86_400
    high = driver.add(0.01, priority=5)
    driver.finish(blocker)
    assert driver.start() == [high]


@pytest.mark.parametrize(("flooder", "other"), [("ann", "bob"), ("bob", "ann")])
def test_one_users_flood_does_not_keep_another_user_waiting(flooder, other):
    driver = Driver(worker("a", slots=2))
    driver.add_many(200, 1, user=flooder)
    assert len(driver.start()) == 2
    single = driver.add(1, user=other)
    assert single in driver.start() + driver.step()


def test_a_user_who_holds_every_slot_makes_way_for_a_longer_job_but_not_a_less_important_one():
    driver = Driver(worker("a", slots=2))
    driver.add_many(200, 1, user="ann")
    longer = driver.add(500, user="bob")
    lesser = driver.add(1, user="cy", priority=1)
    order = driver.drain()
    assert order.index(longer) < 6 < order.index(lesser)


def test_what_a_user_had_a_moment_ago_is_not_held_against_them():
    driver = Driver(worker("a", slots=2))
    driver.add_many(50, 100, user="bob")
    driver.drain()
    driver.add_many(200, 1, user="ann")
    single = driver.add(1, user="bob")
    assert driver.drain().index(single) < 6


@pytest.mark.parametrize("due_in", [None, 1000])
def test_a_flood_of_short_unimportant_jobs_does_not_bury_the_same_users_report(due_in):
    driver = Driver(worker("a"))
    (first, *_) = driver.add_many(10_000, 0.1, priority=1, due_in=due_in)
    driver.start()
    report = driver.add(60, priority=9)
    assert driver.why(report).start == pytest.approx(1000.1)
    driver.finish(first)
    assert driver.start() == [report]


def test_many_jobs_due_at_one_time_start_early_enough_for_all():
    driver = Driver(worker("a", slots=2))
    driver.add_many(1000, 5, priority=9)
    reports = [driver.add(10, type=f"report{n}", priority=2, due_in=1000) for n in range(100)]
    driver.drain()
    assert 1200 < max(driver.started[id] for id in reports) <= 1990


def test_a_job_with_time_to_spare_passes_its_like_but_not_much_shorter_ones():
    driver = Driver(worker("a", slots=8))
    driver.add_many(8, 10)
    driver.drain()
    began = driver.now
    plain = driver.add_many(8, 10, type="plain")
    reports = driver.add_many(8, 10, type="report", due_in=30)
    checks = driver.add_many(16, 1, type="check")
    assert driver.drain() == checks + reports + plain
    assert driver.started[reports[-1]] + 10 < began + 30


def test_work_that_is_due_much_later_does_not_press_a_job():
    driver = Driver(worker("a"))
    driver.add_many(100, 100, type="later", priority=1, due_in=1e6)
    driver.add(100, type="report", due_in=1000)
    check = driver.add(10, type="check")
    assert driver.start() == [check]


def test_a_type_whose_running_jobs_overrun_loses_its_place_before_any_has_ended():
    driver = Driver(worker("a", slots=2))
    driver.add(1, type="liar")
    honest = driver.add(100)
    driver.start()
    driver.add(1, type="liar")
    other = driver.add(20)
    driver.now += 100
    driver.finish(honest)
    assert driver.start() == [other]


def test_a_stream_of_better_jobs_does_not_starve_an_old_one():
    driver = Driver(worker("a"))
    old = driver.add(50, priority=1)
    assert 20 < driver.stream(100, 1, priority=10).index(old) < 100


def test_an_older_job_that_waits_for_another_worker_does_not_let_one_starve():
    driver = Driver(worker("a", types={"t": "1"}), worker("b", types={"rare": "1"}))
    driver.add(1e4, type="rare")
    driver.start()
    driver.add(1, type="rare")
    old = driver.add(50, priority=1)
    driver.now += 7e3
    assert old in driver.stream(200, 1, priority=10)


def test_old_jobs_get_a_share_and_do_not_bury_new_ones():
    driver = Driver(worker("a"))
    old = set(driver.add_many(3000, 1, priority=1))
    driver.now += 86_400
    order = driver.stream(300, 1, priority=10)
    assert old.isdisjoint(order[:20])
    assert len(old.intersection(order[100:300])) == pytest.approx(100, abs=5)


def test_a_missed_deadline_does_not_cost_others_theirs():
    driver = Driver(worker("a"))
    driver.add_many(5, 10, due_in=1)
    savable = driver.add(10, due_in=20)
    driver.now += 2
    assert driver.start() == [savable]


def test_a_new_policy_and_a_changed_job_apply_at_once():
    driver = Driver(worker("a"), policy="fifo")
    _, late, soon, raised = (driver.add(due_in=due_in) for due_in in (None, 90, 50, None))
    driver.scheduler.set_policy(Policy("edf"), driver.now)
    assert driver.start() + driver.step() == [soon, late]
    job = driver.jobs[raised]
    driver.scheduler.submit([structs.replace(job, deadline=driver.now + 5)], driver.now)
    assert driver.drain() == [raised, 1]


def test_a_custom_function_orders_and_its_faults_stop_nothing():
    def weight(job):
        return {1: lambda: 1 / 0, 2: lambda: "heavy", 3: lambda: float("nan")}.get(
            job.priority, lambda: -job.priority
        )()

    driver = Driver(worker("a"), policy=Policy("custom", function=weight))
    for priority in (1, 2, 3, 9, 4):
        driver.add(priority=priority)
    assert driver.why(1).weight[0] == ("Policy", "custom")
    assert driver.drain() == [5, 4, 1, 2, 3]


@pytest.mark.parametrize("fields", [{"name": "best"}, {"name": "custom"}, {"w2": -1.0}])
def test_a_senseless_policy_is_refused(fields):
    with pytest.raises(InvalidInput):
        Policy(**fields)
