"""Shared processes, chunks and warm pools."""

import random

import pytest
from msgspec.structs import replace

from shunter.protocol.spec import Rate, Sharing
from shunter.protocol.wire import Status
from shunter.worker.monitor import cpus_taken
from shunter_scheduler.estimates import Declared, Estimator, Sample
from shunter_scheduler.model import Limit
from shunter_scheduler.policies import Policy
from shunter_scheduler.simulation.replay import replay
from shunter_scheduler.simulation.traces import TraceJob
from tests.scheduler.driver import GIB, MIB, Driver, ids, worker


def sharing(name="w", slots=1, **how):
    return replace(worker(name, slots), sharing={"t": Sharing(**how)})


def end_one(driver, first):
    run = driver.runs[first]
    run.jobs.pop()
    driver.scheduler.shrink(run.id, len(run.jobs))


def test_a_process_takes_one_slot_and_an_urgent_job_gets_its_next_place():
    driver = Driver(sharing(slots=2, per_process=10))
    jobs = driver.add_many(30, 1.0)
    assert driver.start() == jobs[:20]
    urgent = driver.add(1.0, urgent=True)
    assert driver.start() == []
    end_one(driver, jobs[0])
    assert driver.start() == [urgent]


@pytest.mark.parametrize("other", [{"user": "bob"}, {"solo": True}, {"type": "other"}])
def test_a_process_is_not_refilled_while_a_weightier_job_waits_for_its_slot(other):
    driver = Driver(sharing(per_process=10))
    first, *_ = driver.add_many(100, 1.0, priority=1)
    driver.start()
    weighty = driver.add(1.0, priority=10, **other)
    driver.now += 0.5
    end_one(driver, first)
    assert driver.start() == []
    driver.finish(first)
    assert driver.start() == [weighty]


@pytest.mark.parametrize("how", [{"per_process": 10}, {"chunk": 10}])
@pytest.mark.parametrize("limit", [Limit("k", concurrency=3), Limit("k", rate=Rate(3, 60))])
def test_each_job_counts_against_its_limit(how, limit):
    driver = Driver(sharing(slots=4, **how))
    jobs = driver.add_many(20, 1.0, limit=limit)
    assert driver.start() == jobs[:3]
    driver.finish(jobs[0])
    assert len(driver.start()) == (0 if limit.rate else 3)


def test_places_limits_and_room_add_up_whatever_the_order_of_events():
    chance, driver = random.Random(1), Driver(sharing(slots=3, per_process=7))
    limits = [None, Limit("a", concurrency=4), Limit("b", concurrency=9)]
    for step in range(1500):
        driver.now += chance.random() / 10
        driver.scheduler.update("w", Status(listening=True), driver.now)
        if chance.random() < 0.2:
            user, limit = chance.choice("ab"), chance.choice(limits)
            driver.add_many(chance.randint(1, 6), 1.0, memory=MIB, user=user, limit=limit)
        for offer in driver.offers():
            if chance.random() < 0.9 or step > 1400:
                driver.claim(offer)
        if driver.runs:
            first = chance.choice(list(driver.runs))
            end_one(driver, first) if driver.runs[first].jobs[1:] else driver.finish(first)
        running = [(run.process.id, job) for run in driver.runs.values() for job in run.jobs]
        processes = {id: [job for its, job in running if its == id] for id, _ in running}
        assert len(processes) <= 3
        for jobs in processes.values():
            assert len(jobs) <= 7
            assert len({job.profile.user for job in jobs}) == 1
        for limit in limits[1:]:
            assert sum(job.profile.limit == limit for _, job in running) <= limit.concurrency
    driver.drain()
    assert driver.started.keys() == driver.jobs.keys()
    whole = driver.add(1.0, memory=GIB, cpus=3, type="other")
    assert driver.drain() == [whole]


def test_a_chunk_waits_to_fill_but_not_for_a_deadline_or_when_it_is_full():
    driver = Driver(sharing(slots=4, chunk=4, chunk_wait=60))
    jobs = driver.add_many(6, 1.0)
    assert [len(offer.run.jobs) for offer in driver.offers()] == [4]
    driver = Driver(sharing(slots=4, chunk=4, chunk_wait=60))
    jobs = driver.add_many(2, 1.0)
    due = driver.add(1.0, due_in=10)
    assert driver.drain() == [due, *jobs]
    assert [driver.started[id] - 1000 for id in (due, *jobs)] == [5, 60, 60]


def test_every_job_of_a_slowed_chunk_says_so():
    driver = Driver(replace(worker("w", slots=2, cpus=1), sharing={"t": Sharing(chunk=4)}))
    jobs = driver.add_many(4, 3600, priority=2)
    driver.start()
    urgent = driver.add(3, type="other", urgent=True)
    driver.start()
    assert driver.forecast().yielding == dict.fromkeys(jobs, urgent)


def test_a_chunk_shrinks_to_the_memory_that_there_is():
    driver = Driver(sharing(chunk=64))
    driver.estimates.learn("t", memory=lambda size: int(size * 10 * MIB))
    driver.add_many(100, size=4)
    assert len(driver.start()) == 16


def test_a_job_goes_to_the_warm_worker_and_waits_for_it_if_that_is_quicker():
    driver = Driver(*(sharing(name, slots=2, pool="model") for name in "abc"))
    driver.scheduler.update("b", Status(listening=True, warm={"model": 1}), driver.now)
    first = driver.add(1.0)
    [offer] = driver.offers()
    assert (offer.run.worker.id, offer.shared) == ("b", False)
    driver.claim(offer)
    loading = Sample(0, 20.0, GIB, None, Declared(), True, warm_memory=GIB, loaded_memory=GIB)
    driver.scheduler.observe(driver.jobs[first], loading, driver.now)
    second, third = driver.add_many(2, 1.0)
    assert driver.offers() == []
    driver.finish(first)
    [offer] = driver.offers()
    assert (ids([offer]), offer.run.worker.id) == ([second], "b")
    driver.claim(offer)
    driver.now += 20
    assert driver.start() == [third]


def test_outside_load_leaves_room_for_jobs_that_only_wait():
    driver = Driver(worker("w", slots=8, cpus=2), estimates=Estimator())
    first = driver.jobs[driver.add_many(8)[0]]
    for _ in range(3):
        driver.scheduler.observe(first, Sample(0, 1.0, None, 0.001, Declared(), True), driver.now)
    taken = cpus_taken(outside=16, cores=2, capacity=2)
    driver.scheduler.update("w", Status(listening=True, cpus_taken=taken), driver.now)
    assert len(driver.start()) == 8


def test_a_type_that_mostly_waits_and_queues_for_slots_is_pointed_out():
    driver = Driver(worker("w"), estimates=Estimator())
    waits, computes = (driver.add_many(30, type=type)[0] for type in ("waits", "computes"))
    for job, cpu_seconds in [(waits, 0.01), (computes, 1.0)] * 3:
        sample = Sample(0, 1.0, None, cpu_seconds, Declared(), complete=True)
        driver.scheduler.observe(driver.jobs[job], sample, driver.now)
    driver.start()
    assert driver.forecast().mostly_waiting == ["waits"]


@pytest.mark.parametrize(
    ("how", "ends"), [({"per_process": 2}, [3, 1, 2, 3]), ({"chunk": 2}, [3, 3, 4, 4])]
)
def test_a_simulation_shares_processes_and_calls(how, ends):
    trace = [TraceJob(str(n), 0, seconds, **how) for n, seconds in enumerate([3, 1, 1, 1])]
    placed = replay(trace, [worker("w")], Policy("fifo")).placed
    assert [each.end for each in sorted(placed, key=lambda each: each.job.id)] == ends
