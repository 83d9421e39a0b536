import time

from shunter.protocol.wire import Hello, Resources
from shunter.worker.protocol import ProtocolState
from shunter.worker.uplink import SILENCE_SECONDS, Uplink


def test_it_warns_once_when_no_dispatcher_answers(undispatched, caplog):
    hello = Hello(name="w", host="h", release="", slots=1, capacity=Resources(1, 1), types=[])
    protocol = ProtocolState("w", "unanswered", hello)
    started = time.monotonic()
    uplink = Uplink(undispatched.broker_url, protocol)
    uplink.start(lambda: None, lambda *_: None)
    uplink.warn_of_silence(started + SILENCE_SECONDS - 1)
    assert "No dispatcher has answered" not in caplog.text
    for later in (10, 20):
        uplink.warn_of_silence(started + SILENCE_SECONDS + later)
    uplink.leave()
    assert caplog.text.count("No dispatcher has answered") == 1
