import pytest
from msgspec.structs import replace

from shunter.protocol.wire import Offer, Resources
from shunter.worker.celery.gate import Gate, Ticket
from shunter.worker.ledger import Readings, ResourceLedger
from shunter.worker.monitor import cpus_taken, memory_taken

GIB = 1024**3


def offer(id, cpus=1, memory=GIB, over_cpu=False, **named):
    return Offer(id, "t", Resources(cpus, memory, named), over_cpu=over_cpu)


def ledger(*running, slots=4, **readings):
    made = ResourceLedger(slots, Resources(2, 4 * GIB, {"licence": 1}))
    made.readings = Readings(**readings)
    for each in running:
        made.reserve(each)
    return made


def hold(gate, id, priority=0, at=0.0):
    gate.hold(Ticket(replace(offer(id), level=priority), at, start=None, discard=None))


def sift(gate, now):
    return [[ticket.offer.id for ticket in tickets] for tickets in gate.sift(now)]


@pytest.mark.parametrize(
    ("state", "candidate", "fits"),
    [
        (ledger(offer(1)), offer(2), True),
        (ledger(offer(1), slots=1), offer(2, over_cpu=True), False),
        (ledger(offer(1)), offer(2, cpus=1.5), False),
        (ledger(offer(1)), offer(2, cpus=1.5, over_cpu=True), True),
        (ledger(offer(1), cpus_taken=1), offer(2), False),
        (ledger(cpus_taken=2), offer(2, cpus=2), True),
        (ledger(offer(1)), offer(2, memory=3 * GIB), True),
        (ledger(offer(1)), offer(2, memory=3 * GIB + 1, over_cpu=True), False),
        (ledger(memory_taken=2 * GIB), offer(2, memory=3 * GIB), False),
        (ledger(offer(1), memory_of={1: 2 * GIB}), offer(2, memory=3 * GIB), False),
        (ledger(memory_of={1: 2 * GIB}), offer(2, memory=4 * GIB), True),
        (ledger(offer(1)), offer(2, licence=1), True),
        (ledger(offer(1, licence=1)), offer(2, licence=1), False),
        (ledger(), offer(2, gpu=1), False),
    ],
)
def test_what_fits(state, candidate, fits):
    assert state.fits(candidate) is fits


def test_the_highest_priority_gets_a_freed_slot_and_the_rest_are_declined_soon():
    state = ledger(offer(1), slots=1)
    gate = Gate(state, {"t"})
    for id, priority in [(2, 0), (3, 2), (4, 2)]:
        hold(gate, id, priority)
    assert sift(gate, 0.01) == [[], []]
    state.release(offer(1))
    assert sift(gate, 0.02) == [[3], []]
    assert sift(gate, 0.1) == [[], [4, 2]]


def test_short_jobs_back_to_back_do_not_make_it_leave_the_group_queue():
    state = ledger(slots=1)
    gate = Gate(state, {"t"})
    for id in range(20):
        hold(gate, id, at=id / 10)
        assert sift(gate, id / 10) == [[id], []]
        assert gate.wants_offers(id / 10 + 0.1)
        state.release(offer(id))


def test_it_leaves_when_it_stays_full_and_rejoins_when_there_is_room():
    state = ledger(offer(1), offer(2))
    gate = Gate(state, {"t"})
    gate.sift(0)
    assert not gate.wants_offers(0.2)
    state.release(offer(1))
    gate.sift(0.3)
    assert gate.wants_offers(0.3)


@pytest.mark.parametrize(
    ("outside", "cores", "capacity", "taken"),
    [
        (2, 2, 8, 2),
        (0.4, 2, 2, 0),
        (1.9, 2, 2, 1.5),
        (60, 64, 4, 0),
        (62, 64, 4, 2),
        (9, 2, 1, 0.5),
    ],
)
def test_outside_load_takes_only_what_the_machine_lacks(outside, cores, capacity, taken):
    assert cpus_taken(outside, cores, capacity) == taken


@pytest.mark.parametrize(("outside", "taken"), [(-1, 0), (12, 0), (13, 1), (99, 4)])
def test_outside_memory_takes_only_what_the_machine_lacks(outside, taken):
    assert memory_taken(outside, usable=16, capacity=4) == taken
