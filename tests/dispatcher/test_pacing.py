from types import SimpleNamespace

import pytest

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, Reply, Report, Status, Update
from shunter_jobs.dispatcher.outbox import Outbox
from shunter_jobs.dispatcher.pacing import Pacer
from tests.dispatcher.test_protocol import StandIn


@pytest.mark.parametrize(("workers", "longest"), [(3, 0), (100, 0.2), (5_000, 1)])
def test_a_busy_loop_asks_a_large_fleet_for_fewer_updates_until_it_is_idle(workers, longest):
    pacer = Pacer(now=0)
    for now in range(1, 30):
        pacer.busy_seconds = 0.9 if now <= 10 else 0.1
        pacer.adjust(workers, now)
        if now == 10:
            assert pacer.seconds == pytest.approx(longest)
    assert pacer.seconds == 0


def test_at_a_pace_reports_wait_for_each_other_but_a_claim_takes_them_along():
    protocol, status = StandIn("w").protocol, Status(listening=True)

    def reported(now):
        update = protocol.next_update(now, status)
        return update and [report.grant for report in update.reports]

    def end(grant):
        protocol.report(Report(grant, [End(grant, Outcome.SUCCEEDED, 0, 1)]))

    protocol.receive(Reply(epoch=1, heartbeat=2))
    for offer in (1, 2, 3):
        protocol.claim(offer)
    assert reported(0) == []
    protocol.receive(Reply(epoch=1, heartbeat=2, pace=1, grants=[Grant(n, []) for n in (1, 2, 3)]))
    end(1)
    assert reported(0.5) is None
    end(2)
    assert reported(1) == [1, 2]
    end(3)
    protocol.claim(4)
    assert reported(1.1) == [3]


def test_at_a_pace_a_confirmation_waits_briefly_for_a_reply_that_cannot():
    pacer, sent = Pacer(now=0), []
    transport = SimpleNamespace(reply=lambda group, worker, reply: sent.append(reply))
    outbox = Outbox(transport, epoch=1, heartbeat=2, pacer=pacer)

    def hear(number):
        update = Update(worker="w", group="g", number=number, status=Status(listening=True))
        outbox.answer(update, known=True)
        outbox.confirm(update)
        return update

    def confirmed(now):
        outbox.send_replies(now, lambda *_: [], lambda _: False, lambda _: [])
        return sent.pop().confirmed if sent else None

    hear(1)
    assert confirmed(0) == [1]
    pacer.seconds = 1
    hear(2)
    assert confirmed(1) is None
    outbox.refuse(hear(3), offer=7)
    assert confirmed(1.1) == [2, 3]
    hear(4)
    assert [confirmed(now) for now in (2, 2.2, 2.3, 3)] == [None, None, [4], None]


def test_a_held_reply_stops_void_grants_although_a_later_update_lists_none():
    pacer, sent, status = Pacer(now=0), [], Status(listening=True)
    pacer.seconds = 1
    transport = SimpleNamespace(reply=lambda group, worker, reply: sent.append(reply))
    outbox = Outbox(transport, epoch=1, heartbeat=2, pacer=pacer)
    for now, listed in enumerate([{"held": [7]}, {}]):
        update = Update(worker="w", group="g", number=now, status=status, **listed)
        outbox.answer(update, known=True)
        outbox.send_replies(now, lambda _, held: list(held), lambda _: False, lambda _: [])
    assert [reply.stops for reply in sent] == [[7]]
