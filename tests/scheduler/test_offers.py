import pytest
from msgspec import structs

from shunter.protocol.spec import Rate
from shunter.protocol.wire import Resources, Status
from shunter_scheduler.estimates import Estimator
from shunter_scheduler.model import Level, Limit
from tests.scheduler.yard import GIB, MIB, Yard, ids, worker


def test_an_offer_is_shared_when_any_listener_could_take_it_and_the_first_claim_wins():
    yard = Yard(worker("a"), worker("b"))
    yard.add(group="default")
    (offer,) = yard.offers()
    assert (offer.shared, offer.level) == (True, Level.DEDICATED)
    chosen = offer.run.worker.id
    rival = "a" if chosen == "b" else "b"
    assert yard.scheduler.claim(offer.run.id, rival, yard.now).worker.id == rival
    assert yard.scheduler.claim(offer.run.id, chosen, yard.now) is None
    yard.add(group="default")
    assert yard.offers()[0].run.worker.id == chosen


def test_an_offer_goes_to_one_worker_when_a_listener_lacks_the_type_or_the_room():
    yard = Yard(worker("a", slots=4, memory=8 * GIB), worker("b", slots=4, types={"t": "1"}))
    yard.add(type="rare")
    yard.add(1, 2 * GIB)
    yard.add(unfit_for=frozenset("1"))
    offers = yard.offers()
    assert [(offer.shared, offer.run.worker.id) for offer in offers] == [(False, "a")] * 3
    assert yard.scheduler.claim(offers[0].run.id, "b", yard.now) is None
    yard.scheduler.update("b", Status(listening=False), yard.now)
    yard.add(type="rare")
    assert yard.offers()[0].shared


def test_a_claimer_without_room_is_refused_and_the_job_is_offered_again_at_once():
    yard = Yard(worker("a"), worker("b"))
    job = yard.add(1, 500 * MIB)
    (offer,) = yard.offers()
    rival = "a" if offer.run.worker.id == "b" else "b"
    yard.scheduler.update(rival, Status(listening=True, memory_taken=GIB), yard.now)
    assert yard.scheduler.claim(offer.run.id, rival, yard.now) is None
    assert yard.start() == [job]


def test_a_declined_job_keeps_its_place_and_a_declining_worker_is_asked_ever_less():
    yard = Yard(worker("a"))
    first, _ = yard.add_many(2)
    offered = []
    while yard.now < 1030:
        for offer in yard.offers():
            offered.append(offer)
            yard.scheduler.decline(offer.run.id, "a", yard.now)
        yard.now = yard.scheduler.wake_at
    assert set(ids(offered)) == {first}
    assert [offer.shared for offer in offered[:2]] == [True, False]
    assert 10 < len(offered) < 25


def test_a_frozen_worker_loses_its_offer_and_gets_no_more_until_it_is_heard():
    yard = Yard(worker("frozen"), worker("sound", memory=4 * GIB))
    job = yard.add()
    (offer,) = yard.offers()
    yard.now = yard.scheduler.wake_at
    assert yard.now == 1000 + offer.expires_in
    assert yard.start() == [job]
    assert yard.scheduler.claim(offer.run.id, "frozen", yard.now) is None
    yard.now += 60
    other = yard.add()
    assert yard.start() == []
    yard.scheduler.update("frozen", Status(listening=True), yard.now)
    assert yard.start() == [other]


def test_withdrawn_and_replaced_jobs_leave_open_offers():
    yard = Yard(worker("a"))
    yard.estimates.learn("t", seconds=lambda size: 1e-4)
    jobs = yard.add_many(4)
    (offer,) = yard.offers()
    yard.scheduler.withdraw([jobs[0], 999], yard.now)
    assert ids([offer]) == jobs[1:]
    last = yard.jobs[jobs[-1]]
    raised = structs.replace(last, profile=structs.replace(last.profile, priority=9))
    yard.scheduler.submit([raised], yard.now)
    assert yard.scheduler.claim(offer.run.id, "a", yard.now) is None
    assert yard.drain() == [4, 2, 3]


def test_offers_return_when_their_worker_leaves_or_drains():
    yard = Yard(worker("a"), worker("b"))
    jobs = yard.add_many(2)
    yard.offers()
    yard.scheduler.leave("a", yard.now)
    yard.scheduler.update("b", Status(listening=True, draining=True), yard.now)
    assert yard.offers() == []
    yard.scheduler.join(worker("c", slots=2), yard.now)
    assert yard.start() == jobs


def test_the_next_job_is_offered_just_before_a_run_ends_unless_a_weightier_one_arrives():
    yard = Yard(worker("a"))
    yard.estimates.learn("t")
    _, second, _ = yard.add_many(3)
    yard.start()
    yard.now = yard.scheduler.wake_at
    assert 1000.9 <= yard.now < 1001
    (ahead,) = yard.offers()
    yard.add()
    assert (ids([ahead]), yard.offers()) == ([second], [])
    weighty = yard.add(priority=9)
    assert yard.scheduler.claim(ahead.run.id, "a", yard.now) is None
    assert ids(yard.offers()) == [weighty]
    urgent = yard.add(urgent=True)
    assert yard.offers() == []
    yard.finish(1)
    assert ids(yard.offers()) == [urgent]


def test_a_free_worker_is_preferred_to_one_that_is_about_to_be():
    yard = Yard(worker("a"), worker("b"))
    yard.estimates.learn("t", seconds=lambda size: 0.05)
    for _ in range(2):
        yard.add()
        yard.start()
    assert {run.worker.id for run in yard.runs.values()} == {"a", "b"}
    yard.now += 1
    yard.add()
    assert yard.offers() == []


def test_looking_ahead_stops_when_the_run_overruns():
    yard = Yard(worker("a"))
    yard.estimates.learn("t", seconds=lambda size: 0.05)
    first, second = yard.add_many(2)
    yard.start()
    (ahead,) = yard.offers()
    yard.scheduler.decline(ahead.run.id, "a", yard.now)
    assert yard.offers() == []
    yard.now += 1
    assert (yard.offers(), yard.scheduler.wake_at) == ([], None)
    yard.finish(first)
    assert yard.start() == [second]


def test_tiny_jobs_are_packed_once_known_and_shared_between_free_slots():
    yard = Yard(worker("a", slots=2), look_ahead=False)
    yard.add_many(2, 0.001)
    assert len(yard.offers()) == 2
    for seconds, waiting, sizes in (
        (0.001, 500, [50, 50]),
        (1e-6, 5000, [1000, 1000]),
        (0.001, 40, [20, 20]),
    ):
        yard = Yard(worker("a", slots=2), look_ahead=False)
        yard.estimates.learn("t", seconds=lambda size, seconds=seconds: seconds)
        yard.add_many(waiting)
        assert [len(offer.run.jobs) for offer in yard.offers()] == sizes


def test_packs_keep_urgent_jobs_newest_first_and_spare_unpackable_ones():
    yard = Yard(worker("a"))
    yard.estimates.learn("t", seconds=lambda size: 1e-4)
    urgent = [yard.add(urgent=True, user=n // 10 % 2) for n in range(40)]
    assert len(yard.start()) == 10
    assert yard.drain() == urgent[::-1][10:]
    yard.add_many(5, packable=False)
    assert len(yard.start()) == 1


def test_a_rate_holds_over_every_window_and_blocks_no_other_job():
    yard = Yard(worker("a"), worker("b"), worker("c"))
    yard.estimates.learn("t", seconds=lambda size: 0.001)
    limited = yard.add_many(60, priority=10, limit=Limit("k", rate=Rate(2, 1.0)))
    other = yard.add(priority=1)
    assert other in yard.start()
    yard.drain()
    starts = [yard.started[id] for id in limited]
    assert all(1 < later - start < 1.2 for start, later in zip(starts, starts[2:], strict=False))


def test_concurrency_holds_for_each_key_across_users_in_policy_order():
    yard = Yard(worker("a", slots=8))
    first = yard.add(limit=Limit("x", concurrency=1))
    yard.start()
    waiting = [yard.add(limit=Limit("x", concurrency=1), user=n, priority=n) for n in (2, 9, 5)]
    yard.add_many(9, 100, limit=Limit("y", concurrency=3))
    assert len(yard.start()) == 3
    yard.scheduler.withdraw([waiting[1]], yard.now)
    yard.finish(first)
    assert yard.start() == [waiting[2]]
    assert yard.step() == [waiting[0]]


def test_restored_runs_hold_their_room_and_their_limits():
    yard = Yard(worker("a", slots=3), first_run_id=50)
    one, slow = Limit("one", concurrency=1), Limit("slow", rate=Rate(1, 60.0))
    yard.scheduler.restore(7, [yard.make(limit=one)], "a", Resources(1, 800 * MIB), 990, yard.now)
    yard.scheduler.restore_start(slow, 970)
    blocked = [yard.add(limit=one), yard.add(1, 500 * MIB)]
    rated = yard.add(limit=slow)
    assert yard.start() == []
    yard.scheduler.finish(7, yard.now)
    assert sorted(yard.start()) == blocked
    assert yard.runs[blocked[0]].id >= 50
    yard.drain()
    assert 1030 <= yard.started[rated] < 1031


def test_no_job_is_offered_ahead_while_an_urgent_one_waits_for_the_slot():
    yard = Yard(worker("a", slots=2))
    yard.estimates.learn("t", seconds=lambda size: 0.02)
    first, _ = yard.add_many(2)
    yard.start()
    urgent = yard.add(urgent=True)
    yard.add_many(10)
    assert yard.offers() == []
    yard.finish(first)
    assert yard.start()[0] == urgent


@pytest.mark.parametrize("answer", ["claim", "decline"])
@pytest.mark.parametrize(
    ("type", "stranger"), [("t", "other group"), ("t", "unknown"), ("rare", "same group")]
)
def test_a_worker_to_which_an_offer_is_not_open_changes_nothing(answer, type, stranger):
    common = {"t": "1"}
    yard = Yard(worker("a"), worker("same group", memory=2 * GIB, types=common))
    yard.scheduler.update("same group", Status(listening=type == "rare"), yard.now)
    yard.scheduler.join(worker("other group", group="other", types=common), yard.now)
    job = yard.add(type=type, group="default")
    (offer,) = yard.offers()
    assert (offer.run.worker.id, offer.shared) == ("a", type == "t")
    wake_at = yard.scheduler.wake_at
    assert getattr(yard.scheduler, answer)(offer.run.id, stranger, yard.now) is None
    assert (yard.scheduler.wake_at, yard.offers()) == (wake_at, [])
    assert yard.claim(offer) == [job]


def test_tiny_jobs_are_packed_after_three_runs_though_the_estimate_has_hardly_moved():
    yard = Yard(worker("a"), estimates=Estimator(), look_ahead=False)
    yard.add_many(100)
    for seconds in (0.004, 0.0044, 0.0046):
        (job,) = yard.start()
        yard.now += seconds
        yard.teach(job, seconds)
        yard.finish(job)
    assert len(yard.start()) > 1
