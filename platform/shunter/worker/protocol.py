"""The worker's side of `shunter.protocol.wire`. It does no I/O and reads no clock."""

from collections import OrderedDict
from dataclasses import dataclass, field

from shunter.protocol.wire import (
    Grant,
    Hello,
    Offer,
    Output,
    Progress,
    Reply,
    Report,
    Status,
    Stop,
    Update,
)

FIRST_RESEND_SECONDS = 0.5
LONGEST_RESEND_SECONDS = 8.0
FIRST_HEARTBEAT_SECONDS = 1.0  # until a reply names the interval
_OFFERS_REMEMBERED = 20_000
_SENDINGS_REMEMBERED = 16


@dataclass(slots=True)
class Events:
    """What a reply means for the worker. Each claim is answered here exactly once."""

    grants: list[Grant] = field(default_factory=list)
    refusals: list[int] = field(default_factory=list)
    offers: list[Offer] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    drain: bool = False


class _Backoff:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._due = float("-inf")
        self._pause = FIRST_RESEND_SECONDS

    def take(self, now: float) -> bool:
        """Whether it is time to send. If so, the next time is put off further."""
        if now < self._due:
            return False
        self._due = now + self._pause
        self._pause = min(2 * self._pause, LONGEST_RESEND_SECONDS)
        return True


class _Parcel:
    """What is unconfirmed about one grant. It travels whole, so no report overtakes its output."""

    def __init__(self) -> None:
        self.output: list[Output] = []
        self.report: Report | None = None
        self.backoff = _Backoff()
        self._confirmed = 0  # pieces of output
        self._sendings: dict[int, tuple[int, Report | None]] = {}

    def load(self, update: Update) -> None:
        update.output += self.output
        if self.report:
            update.reports.append(self.report)
        self._sendings[update.number] = (self._confirmed + len(self.output), self.report)
        if len(self._sendings) > _SENDINGS_REMEMBERED:
            del self._sendings[min(self._sendings)]

    def confirm(self, numbers: set[int]) -> None:
        for number in numbers & self._sendings.keys():
            pieces, report = self._sendings.pop(number)
            if pieces > self._confirmed:
                del self.output[: pieces - self._confirmed]
                self._confirmed = pieces
                self.backoff.reset()
            if report is self.report:
                self.report = None


class ProtocolState:
    """Tell it what happens, then send whatever `next_update` returns. Ask it regularly too."""

    def __init__(self, worker: str, group: str, hello: Hello) -> None:
        self.worker = worker
        self.group = group
        self.held: set[int] = set()
        self.known = False
        self._hello = hello
        self._epoch = -1
        self._number = 0
        self._heartbeat = FIRST_HEARTBEAT_SECONDS
        self._last_sent = float("-inf")
        self._last_status = Status(listening=False)
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._claims: dict[int, _Backoff] = {}
        self._declines: list[int] = []
        self._parcels: dict[int, _Parcel] = {}
        self._progress: dict[int, Progress] = {}

    @property
    def settled(self) -> bool:
        """Nothing is claimed, running or unconfirmed, so the worker may leave."""
        return not (self._claims or self.held or self._parcels)

    def is_new(self, offer: int) -> bool:
        """Take note of an offer. One that is not new must be dropped without a word."""
        if any(offer in known for known in (self._seen, self._claims, self.held, self._parcels)):
            return False
        self._seen[offer] = None
        if len(self._seen) > _OFFERS_REMEMBERED:
            self._seen.popitem(last=False)
        return True

    def claim(self, offer: int) -> None:
        self._claims[offer] = _Backoff()

    def decline(self, offer: int) -> None:
        self._declines.append(offer)

    def output(self, grant: int, pieces: list[Output]) -> None:
        if pieces:
            self._parcel(grant).output += pieces

    def progress(self, progress: Progress) -> None:
        self._progress[progress.grant] = progress

    def report(self, report: Report) -> None:
        """It replaces any earlier report of its grant."""
        parcel = self._parcel(report.grant)
        parcel.report = report
        parcel.backoff.reset()
        if report.running is None:
            self.held.discard(report.grant)
            self._progress.pop(report.grant, None)

    def repeat(self) -> None:
        """Say everything unanswered again at once, as after a new connection."""
        self._last_sent = float("-inf")
        for backoff in (*self._claims.values(), *(p.backoff for p in self._parcels.values())):
            backoff.reset()

    def receive(self, reply: Reply) -> Events:
        if reply.epoch < self._epoch:
            return Events()
        if reply.epoch > self._epoch or (self.known and not reply.known):
            self.repeat()
        self._epoch, self._heartbeat, self.known = reply.epoch, reply.heartbeat, reply.known
        if numbers := set(reply.confirmed):
            for parcel in self._parcels.values():
                parcel.confirm(numbers)
            self._parcels = {
                grant: parcel
                for grant, parcel in self._parcels.items()
                if parcel.report or parcel.output
            }
        grants = [grant for grant in reply.grants if self._claims.pop(grant.id, None)]
        self.held.update(grant.id for grant in grants)
        return Events(
            grants,
            [offer for offer in reply.refusals if self._claims.pop(offer, None)],
            reply.offers,
            [stop for stop in reply.stops if stop.grant in self.held],
            reply.drain,
        )

    def next_update(self, now: float, status: Status) -> Update | None:
        claims = [offer for offer, backoff in self._claims.items() if backoff.take(now)]
        parcels = [parcel for parcel in self._parcels.values() if parcel.backoff.take(now)]
        events = claims or parcels or self._declines or self._progress or self._has_changed(status)
        if not events and now < self._last_sent + self._heartbeat:
            return None
        self._last_sent, self._last_status = now, status
        return self._compose(status, claims, parcels)

    def farewell(self, status: Status) -> Update:
        update = self._compose(status, [], list(self._parcels.values()))
        update.leaving = True
        return update

    def _has_changed(self, status: Status) -> bool:
        """In a way that bears on what the worker is offered."""
        last = self._last_status
        return (
            status.listening != last.listening
            or status.draining != last.draining
            or status.cpus_taken != last.cpus_taken
            or abs(status.memory_taken - last.memory_taken) > self._hello.capacity.memory / 20
        )

    def _parcel(self, grant: int) -> _Parcel:
        return self._parcels.setdefault(grant, _Parcel())

    def _compose(self, status: Status, claims: list[int], parcels: list[_Parcel]) -> Update:
        self._number += 1
        # A grant whose last report may have gone missing must not look abandoned.
        unreported = {grant for grant, parcel in self._parcels.items() if parcel not in parcels}
        update = Update(
            worker=self.worker,
            group=self.group,
            number=self._number,
            status=status,
            held=sorted(self.held | unreported),
            hello=None if self.known else self._hello,
            claims=claims,
            declines=self._declines,
            progress=list(self._progress.values()),
        )
        self._declines, self._progress = [], {}
        for parcel in parcels:
            parcel.load(update)
        return update
