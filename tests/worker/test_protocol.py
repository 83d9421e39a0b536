from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.protocol.states import Outcome
from shunter.protocol.wire import End, Grant, Hello, Output, Reply, Report, Resources, Status, Stop
from shunter.worker.protocol import Conversation

HELLO = Hello(name="w", host="h", release="", slots=1, capacity=Resources(1, 1000), types=[])
LISTENING = Status(listening=True)
DONE = Report(1, [End(7, Outcome.SUCCEEDED, 0, 1)])


def reply(epoch=1, **fields):
    return Reply(epoch=epoch, heartbeat=1000, **fields)


def known():
    conversation = Conversation("w", "default", HELLO)
    conversation.receive(reply())
    conversation.next_update(0, LISTENING)
    return conversation


def holding():
    conversation = known()
    conversation.is_new(1)
    conversation.claim(1)
    conversation.receive(reply(grants=[Grant(1, [])]))
    return conversation


def test_it_says_hello_until_it_is_known_and_again_when_forgotten():
    conversation = Conversation("w", "default", HELLO)
    assert conversation.next_update(0, LISTENING).hello == HELLO
    conversation.receive(reply())
    assert conversation.next_update(0, LISTENING).hello is None
    conversation.receive(reply(known=False))
    assert conversation.next_update(0, LISTENING).hello == HELLO
    conversation.receive(reply(known=False))
    assert conversation.next_update(0, LISTENING) is None


def test_a_claim_is_repeated_with_backoff_and_never_given_up():
    conversation = known()
    conversation.claim(1)
    sent = [n / 2 for n in range(80) if conversation.next_update(n / 2, LISTENING)]
    assert sent == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 23.5, 31.5, 39.5]
    assert not conversation.settled


def test_a_new_leader_hears_everything_at_once_and_the_old_one_is_ignored():
    conversation = holding()
    conversation.claim(2)
    conversation.report(DONE)
    conversation.next_update(0, LISTENING)
    conversation.receive(reply(epoch=2))
    update = conversation.next_update(0, LISTENING)
    assert (update.claims, update.reports) == ([2], [DONE])
    news = conversation.receive(reply(epoch=1, grants=[Grant(2, [])], drain=True))
    assert (news.grants, news.drain) == ([], False)


def test_a_stale_grant_or_stop_is_not_news():
    conversation = holding()
    stale = reply(grants=[Grant(1, []), Grant(9, [])], refusals=[1])
    assert conversation.receive(stale).grants == conversation.receive(stale).refusals == []
    conversation.report(DONE)
    assert conversation.receive(stale).grants == []
    assert conversation.receive(reply(stops=[Stop(1, Outcome.LOST)])).stops == []
    assert not conversation.is_new(1)


def test_a_report_and_the_next_claim_leave_together():
    conversation = holding()
    conversation.report(DONE)
    conversation.claim(2)
    update = conversation.next_update(0, LISTENING)
    assert (update.reports, update.claims, update.held) == ([DONE], [2], [])


def test_confirming_a_packs_early_report_does_not_confirm_its_last():
    conversation = holding()
    conversation.report(Report(1, [], running=7))
    early = conversation.next_update(0, LISTENING)
    assert early.held == [1]
    conversation.report(DONE)
    conversation.receive(reply(confirmed=[early.number]))
    assert conversation.next_update(0, LISTENING).reports == [DONE]


def test_only_a_change_of_status_that_matters_is_sent_early():
    conversation = known()
    assert conversation.next_update(0, Status(listening=True, memory_taken=9, cpus_used=1)) is None
    assert conversation.next_update(0, Status(listening=True, memory_taken=500))
    assert conversation.next_update(0, Status(listening=False, memory_taken=500))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["write", "send", "lose", "wait", "oldest", "newest", "end"])))
def test_over_any_line_all_output_is_stored_no_later_than_the_report(steps):
    conversation, now = holding(), 0
    written, stored, in_flight, reported = set(), set(), [], False

    def deliver(update):
        nonlocal reported
        stored.update(piece.position for piece in update.output)
        if update.reports:
            reported = True
            assert stored == written
        conversation.receive(reply(confirmed=[update.number]))

    for step in [*steps, "end", "wait", "send", "newest"]:
        if step == "write" and conversation.held:
            conversation.output(1, [Output(7, 1, len(written), "x")])
            written.add(len(written))
        elif step == "end" and conversation.held:
            conversation.report(DONE)
        elif step == "wait":
            now += 10
        elif step in ("send", "lose"):
            update = conversation.next_update(now, LISTENING)
            in_flight += [update] if update and step == "send" else []
        elif step in ("oldest", "newest") and in_flight:
            deliver(in_flight.pop(0 if step == "oldest" else -1))
    assert reported
    assert conversation.settled
