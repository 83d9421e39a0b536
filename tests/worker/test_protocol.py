from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, Hello, Output, Reply, Report, Resources, Status, Stop
from shunter.worker.protocol import ProtocolState

HELLO = Hello(name="w", host="h", release="", slots=1, capacity=Resources(1, 1000), types=[])
LISTENING = Status(listening=True)
DONE = Report(1, [End(7, Outcome.SUCCEEDED, 0, 1)])


def reply(epoch=1, **fields):
    return Reply(epoch=epoch, heartbeat=1000, **fields)


def known():
    protocol = ProtocolState("w", "default", HELLO)
    protocol.receive(reply())
    protocol.next_update(0, LISTENING)
    return protocol


def holding():
    protocol = known()
    protocol.is_new(1)
    protocol.claim(1)
    protocol.receive(reply(grants=[Grant(1, [])]))
    return protocol


def test_it_says_hello_until_it_is_known_and_again_when_forgotten():
    protocol = ProtocolState("w", "default", HELLO)
    assert protocol.next_update(0, LISTENING).hello == HELLO
    protocol.receive(reply())
    assert protocol.next_update(0, LISTENING).hello is None
    protocol.receive(reply(known=False))
    assert protocol.next_update(0, LISTENING).hello == HELLO
    protocol.receive(reply(known=False))
    assert protocol.next_update(0, LISTENING) is None


def test_a_claim_is_repeated_with_backoff_and_never_given_up():
    protocol = known()
    protocol.claim(1)
    sent = [n / 2 for n in range(80) if protocol.next_update(n / 2, LISTENING)]
    assert sent == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 23.5, 31.5, 39.5]
    assert not protocol.settled


def test_a_new_leader_hears_everything_at_once_and_the_old_one_is_ignored():
    protocol = holding()
    protocol.claim(2)
    protocol.report(DONE)
    protocol.next_update(0, LISTENING)
    protocol.receive(reply(epoch=2))
    update = protocol.next_update(0, LISTENING)
    assert (update.claims, update.reports) == ([2], [DONE])
    events = protocol.receive(reply(epoch=1, grants=[Grant(2, [])], drain=True))
    assert (events.grants, events.drain) == ([], False)


def test_a_stale_grant_or_stop_is_not_news():
    protocol = holding()
    stale = reply(grants=[Grant(1, []), Grant(9, [])], refusals=[1])
    assert protocol.receive(stale).grants == protocol.receive(stale).refusals == []
    protocol.report(DONE)
    assert protocol.receive(stale).grants == []
    assert protocol.receive(reply(stops=[Stop(1, Outcome.LOST)])).stops == []
    assert not protocol.is_new(1)


def test_a_report_and_the_next_claim_leave_together():
    protocol = holding()
    protocol.report(DONE)
    protocol.claim(2)
    update = protocol.next_update(0, LISTENING)
    assert (update.reports, update.claims, update.held) == ([DONE], [2], [])


def test_confirming_a_packs_early_report_does_not_confirm_its_last():
    protocol = holding()
    protocol.report(Report(1, [], running=7))
    early = protocol.next_update(0, LISTENING)
    assert early.held == [1]
    protocol.report(DONE)
    protocol.receive(reply(confirmed=[early.number]))
    assert protocol.next_update(0, LISTENING).reports == [DONE]


def test_only_a_change_of_status_that_matters_is_sent_early():
    protocol = known()
    assert protocol.next_update(0, Status(listening=True, memory_taken=9, cpus_used=1)) is None
    assert protocol.next_update(0, Status(listening=True, memory_taken=500))
    assert protocol.next_update(0, Status(listening=False, memory_taken=500))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["write", "send", "lose", "wait", "oldest", "newest", "end"])))
def test_over_any_line_all_output_is_stored_no_later_than_the_report(steps):
    protocol, now = holding(), 0
    written, stored, in_flight, reported = set(), set(), [], False

    def deliver(update):
        nonlocal reported
        stored.update(piece.position for piece in update.output)
        if update.reports:
            reported = True
            assert stored == written
        protocol.receive(reply(confirmed=[update.number]))

    for step in [*steps, "end", "wait", "send", "newest"]:
        if step == "write" and protocol.held:
            protocol.output(1, [Output(7, 1, len(written), "x")])
            written.add(len(written))
        elif step == "end" and protocol.held:
            protocol.report(DONE)
        elif step == "wait":
            now += 10
        elif step in ("send", "lose"):
            update = protocol.next_update(now, LISTENING)
            in_flight += [update] if update and step == "send" else []
        elif step in ("oldest", "newest") and in_flight:
            deliver(in_flight.pop(0 if step == "oldest" else -1))
    assert reported
    assert protocol.settled
