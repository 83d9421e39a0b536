import pytest
from msgspec import structs

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Resources, Status
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.model import Level, Limit
from tests.scheduler.driver import GIB, MIB, Driver, ids, worker


def test_an_offer_is_shared_when_any_listener_could_take_it_and_the_first_claim_wins():
    driver = Driver(worker("a"), worker("b"))
    driver.add(group="default")
    (offer,) = driver.offers()
    assert (offer.shared, offer.level) == (True, Level.DEDICATED)
    chosen = offer.run.worker.id
    rival = "a" if chosen == "b" else "b"
    assert driver.scheduler.claim(offer.run.id, rival, driver.now).worker.id == rival
    assert driver.scheduler.claim(offer.run.id, chosen, driver.now) is None
    driver.add(group="default")
    assert driver.offers()[0].run.worker.id == chosen


def test_an_offer_goes_to_one_worker_when_a_listener_lacks_the_type_or_the_room():
    driver = Driver(worker("a", slots=4, memory=8 * GIB), worker("b", slots=4, types={"t": "1"}))
    driver.add(type="rare")
    driver.add(1, 2 * GIB)
    driver.add(mismatched_versions=frozenset("1"))
    offers = driver.offers()
    assert [(offer.shared, offer.run.worker.id) for offer in offers] == [(False, "a")] * 3
    assert driver.scheduler.claim(offers[0].run.id, "b", driver.now) is None
    driver.scheduler.update("b", Status(listening=False), driver.now)
    driver.add(type="rare")
    assert driver.offers()[0].shared


def test_a_claimer_without_room_is_refused_and_the_job_is_offered_again_at_once():
    driver = Driver(worker("a"), worker("b"))
    job = driver.add(1, 500 * MIB)
    (offer,) = driver.offers()
    rival = "a" if offer.run.worker.id == "b" else "b"
    driver.scheduler.update(rival, Status(listening=True, memory_taken=GIB), driver.now)
    assert driver.scheduler.claim(offer.run.id, rival, driver.now) is None
    assert driver.start() == [job]


def test_a_declined_job_keeps_its_place_and_a_declining_worker_is_asked_ever_less():
    driver = Driver(worker("a"))
    first, _ = driver.add_many(2)
    offered = []
    while driver.now < 1030:
        for offer in driver.offers():
            offered.append(offer)
            driver.scheduler.decline(offer.run.id, "a", driver.now)
        driver.now = driver.scheduler.wake_at
    assert set(ids(offered)) == {first}
    assert [offer.shared for offer in offered[:2]] == [True, False]
    assert 10 < len(offered) < 25


def test_a_frozen_worker_loses_its_offer_and_gets_no_more_until_it_is_heard():
    driver = Driver(worker("frozen"), worker("sound", memory=4 * GIB))
    job = driver.add()
    (offer,) = driver.offers()
    driver.now = driver.scheduler.wake_at
    assert driver.now == 1000 + offer.expires_in
    assert driver.start() == [job]
    assert driver.scheduler.claim(offer.run.id, "frozen", driver.now) is None
    driver.now += 60
    other = driver.add()
    assert driver.start() == []
    driver.scheduler.update("frozen", Status(listening=True), driver.now)
    assert driver.start() == [other]


def test_withdrawn_and_replaced_jobs_leave_open_offers():
    driver = Driver(worker("a"))
    driver.estimates.learn("t", seconds=lambda size: 1e-4)
    jobs = driver.add_many(4)
    (offer,) = driver.offers()
    driver.scheduler.withdraw([jobs[0], 999], driver.now)
    assert ids([offer]) == jobs[1:]
    last = driver.jobs[jobs[-1]]
    raised = structs.replace(last, profile=structs.replace(last.profile, priority=9))
    driver.scheduler.submit([raised], driver.now)
    assert driver.scheduler.claim(offer.run.id, "a", driver.now) is None
    assert driver.drain() == [4, 2, 3]


def test_offers_return_when_their_worker_leaves_or_drains():
    driver = Driver(worker("a"), worker("b"))
    jobs = driver.add_many(2)
    driver.offers()
    driver.scheduler.leave("a", driver.now)
    driver.scheduler.update("b", Status(listening=True, draining=True), driver.now)
    assert driver.offers() == []
    driver.scheduler.join(worker("c", slots=2), driver.now)
    assert driver.start() == jobs


def test_the_next_job_is_offered_just_before_a_run_ends_unless_a_weightier_one_arrives():
    driver = Driver(worker("a"))
    driver.estimates.learn("t")
    _, second, _ = driver.add_many(3)
    driver.start()
    driver.now = driver.scheduler.wake_at
    assert 1000.9 <= driver.now < 1001
    (ahead,) = driver.offers()
    driver.add()
    assert (ids([ahead]), driver.offers()) == ([second], [])
    weighty = driver.add(priority=9)
    assert driver.scheduler.claim(ahead.run.id, "a", driver.now) is None
    assert ids(driver.offers()) == [weighty]
    urgent = driver.add(urgent=True)
    assert driver.offers() == []
    driver.finish(1)
    assert ids(driver.offers()) == [urgent]


def test_a_free_worker_is_preferred_to_one_that_is_about_to_be():
    driver = Driver(worker("a"), worker("b"))
    driver.estimates.learn("t", seconds=lambda size: 0.05)
    for _ in range(2):
        driver.add()
        driver.start()
    assert {run.worker.id for run in driver.runs.values()} == {"a", "b"}
    driver.now += 1
    driver.add()
    assert driver.offers() == []


def test_looking_ahead_stops_when_the_run_overruns():
    driver = Driver(worker("a"))
    driver.estimates.learn("t", seconds=lambda size: 0.05)
    first, second = driver.add_many(2)
    driver.start()
    (ahead,) = driver.offers()
    driver.scheduler.decline(ahead.run.id, "a", driver.now)
    assert driver.offers() == []
    driver.now += 1
    assert (driver.offers(), driver.scheduler.wake_at) == ([], None)
    driver.finish(first)
    assert driver.start() == [second]


def test_tiny_jobs_are_packed_once_known_and_shared_between_free_slots():
    driver = Driver(worker("a", slots=2), look_ahead=False)
    driver.add_many(2, 0.001)
    assert len(driver.offers()) == 2
    for seconds, waiting, sizes in (
        (0.001, 500, [50, 50]),
        (1e-6, 5000, [1000, 1000]),
        (0.001, 40, [20, 20]),
    ):
        driver = Driver(worker("a", slots=2), look_ahead=False)
        driver.estimates.learn("t", seconds=lambda size, seconds=seconds: seconds)
        driver.add_many(waiting)
        assert [len(offer.run.jobs) for offer in driver.offers()] == sizes


def test_packs_keep_urgent_jobs_newest_first_and_spare_unpackable_ones():
    driver = Driver(worker("a"))
    driver.estimates.learn("t", seconds=lambda size: 1e-4)
    urgent = [driver.add(urgent=True, user=n // 10 % 2) for n in range(40)]
    assert len(driver.start()) == 10
    assert driver.drain() == urgent[::-1][10:]
    driver.add_many(5, packable=False)
    assert len(driver.start()) == 1


def test_a_rate_holds_over_every_window_and_blocks_no_other_job():
    driver = Driver(worker("a"), worker("b"), worker("c"))
    driver.estimates.learn("t", seconds=lambda size: 0.001)
    limited = driver.add_many(60, priority=10, limit=Limit("k", rate=Rate(2, 1.0)))
    other = driver.add(priority=1)
    assert other in driver.start()
    driver.drain()
    starts = [driver.started[id] for id in limited]
    assert all(1 < later - start < 1.2 for start, later in zip(starts, starts[2:], strict=False))


def test_concurrency_holds_for_each_key_across_users_in_policy_order():
    driver = Driver(worker("a", slots=8))
    first = driver.add(limit=Limit("x", concurrency=1))
    driver.start()
    waiting = [driver.add(limit=Limit("x", concurrency=1), user=n, priority=n) for n in (2, 9, 5)]
    driver.add_many(9, 100, limit=Limit("y", concurrency=3))
    assert len(driver.start()) == 3
    driver.scheduler.withdraw([waiting[1]], driver.now)
    driver.finish(first)
    assert driver.start() == [waiting[2]]
    assert driver.step() == [waiting[0]]


def test_restored_runs_hold_their_room_and_their_limits():
    driver = Driver(worker("a", slots=3), first_run_id=50)
    one, slow = Limit("one", concurrency=1), Limit("slow", rate=Rate(1, 60.0))
    driver.scheduler.restore(
        7, [driver.make(limit=one)], "a", Resources(1, 800 * MIB), 990, driver.now
    )
    driver.scheduler.restore_start(slow, 970)
    blocked = [driver.add(limit=one), driver.add(1, 500 * MIB)]
    rated = driver.add(limit=slow)
    assert driver.start() == []
    driver.scheduler.finish(7, driver.now)
    assert sorted(driver.start()) == blocked
    assert driver.runs[blocked[0]].id >= 50
    driver.drain()
    assert 1030 <= driver.started[rated] < 1031


def test_no_job_is_offered_ahead_while_an_urgent_one_waits_for_the_slot():
    driver = Driver(worker("a", slots=2))
    driver.estimates.learn("t", seconds=lambda size: 0.02)
    first, _ = driver.add_many(2)
    driver.start()
    urgent = driver.add(urgent=True)
    driver.add_many(10)
    assert driver.offers() == []
    driver.finish(first)
    assert driver.start()[0] == urgent


@pytest.mark.parametrize("answer", ["claim", "decline"])
@pytest.mark.parametrize(
    ("type", "stranger"), [("t", "other group"), ("t", "unknown"), ("rare", "same group")]
)
def test_a_worker_to_which_an_offer_is_not_open_changes_nothing(answer, type, stranger):
    common = {"t": "1"}
    driver = Driver(worker("a"), worker("same group", memory=2 * GIB, types=common))
    driver.scheduler.update("same group", Status(listening=type == "rare"), driver.now)
    driver.scheduler.join(worker("other group", group="other", types=common), driver.now)
    job = driver.add(type=type, group="default")
    (offer,) = driver.offers()
    assert (offer.run.worker.id, offer.shared) == ("a", type == "t")
    wake_at = driver.scheduler.wake_at
    assert getattr(driver.scheduler, answer)(offer.run.id, stranger, driver.now) is None
    assert (driver.scheduler.wake_at, driver.offers()) == (wake_at, [])
    assert driver.claim(offer) == [job]


def test_tiny_jobs_are_packed_after_three_runs_though_the_estimate_has_hardly_moved():
    driver = Driver(worker("a"), estimates=Estimator(), look_ahead=False)
    driver.add_many(100)
    for seconds in (0.004, 0.0044, 0.0046):
        (job,) = driver.start()
        driver.now += seconds
        driver.teach(job, seconds)
        driver.finish(job)
    assert len(driver.start()) > 1
