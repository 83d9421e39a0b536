"""The worker's side of `shunter.protocol.wire`. It does no I/O and reads no clock."""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import json
from msgspec.structs import replace

from shunter.limits import KIB
from shunter.protocol.wire import (
    PROTOCOL,
    Answer,
    Call,
    ChildSlice,
    Grant,
    Hello,
    Output,
    PageRequest,
    ParentPage,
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
SLICE_BYTES = 256 * KIB  # of an attempt's children
MERGED_REPORT_BYTES = 2048 * KIB
_MANY_GRANTS = 200  # of which a list costs more than the rest of an update
_OFFERS_REMEMBERED = 20_000
_SENDINGS_REMEMBERED = 16

OnAnswers = Callable[[list[Answer]], None]


@dataclass(slots=True)
class Events:
    """What a reply means for the worker. Each claim is answered here exactly once."""

    grants: list[Grant] = field(default_factory=list)
    refusals: list[int] = field(default_factory=list)
    pages: list[tuple[int, PageRequest, ParentPage]] = field(default_factory=list)  # by grant
    stops: list[Stop] = field(default_factory=list)
    answers: dict[OnAnswers, list[Answer]] = field(default_factory=dict)  # by their taker
    drain: bool = False
    yielding: list[int] | None = None  # none for a reply that is ignored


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


class _Unconfirmed:
    """What is unconfirmed about one grant. It travels whole, so no report overtakes its output."""

    def __init__(self) -> None:
        self.output: list[Output] = []
        self.report: Report | None = None
        self.backoff = _Backoff()
        self._slices: list[ChildSlice] = []  # that follow the one in the report
        self._queued: deque[tuple[Report, int]] = deque()  # behind a partial one, with sizes
        self._confirmed = 0  # pieces of output
        self._sendings: dict[int, tuple[int, Report | None]] = {}

    def take(self, report: Report) -> None:
        if not (self.report and self.report.partial):
            self._begin(report)
            return
        size = len(json.encode(report))
        if self._queued and self._queued[-1][1] + size <= MERGED_REPORT_BYTES:
            earlier, earlier_size = self._queued.pop()
            ends, schema_mismatch = (
                earlier.ends + report.ends,
                earlier.schema_mismatch + report.schema_mismatch,
            )
            report, size = (
                replace(report, ends=ends, schema_mismatch=schema_mismatch),
                earlier_size + size,
            )
        self._queued.append((report, size))

    def _begin(self, report: Report) -> None:
        """Large lists of children are cut out, to go a slice at a time."""
        ends, sliced, self._slices = [], {}, []
        for end in report.ends:
            if end.children and len(data := json.encode(end.children)) > SLICE_BYTES:
                starts = range(0, len(data), SLICE_BYTES)
                sliced[end.job] = len(starts)
                for position, start in enumerate(starts):
                    part = data[start : start + SLICE_BYTES]
                    self._slices.append(ChildSlice(end.job, position, part))
            ends.append(replace(end, children=[]) if end.job in sliced else end)
        self._send_next(replace(report, ends=ends, sliced=sliced) if sliced else report)

    def _send_next(self, report: Report) -> None:
        if self._slices:
            report = replace(report, slice=self._slices.pop(0), more_slices=bool(self._slices))
        self.report = report
        self.backoff.reset()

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
                if report and report.more_slices:
                    self._send_next(report)
                elif self._queued:
                    self._begin(self._queued.popleft()[0])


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
        self._pace = 0.0
        self._last_sent = self._listed_at = float("-inf")
        self._last_status = Status(listening=False)
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._claims: dict[int, _Backoff] = {}
        self._declines: list[int] = []
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        self._progress: dict[tuple[int, int | None], Progress] = {}
        self._requests: dict[PageRequest, tuple[int, _Backoff]] = {}  # each with its grant
        self._calls: dict[tuple[int, int, int], tuple[Call, OnAnswers, _Backoff]] = {}

    @property
    def settled(self) -> bool:
        """Nothing is claimed, running or unconfirmed, so the worker may leave."""
        return not (self._claims or self.held or self._unconfirmed)

    def is_new(self, offer: int) -> bool:
        """Take note of an offer. One that is not new must be dropped without a word."""
        if any(
            offer in known for known in (self._seen, self._claims, self.held, self._unconfirmed)
        ):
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
            self._of_grant(grant).output += pieces

    def progress(self, progress: Progress) -> None:
        self._progress[progress.grant, progress.job] = progress

    def request_page(self, grant: int, request: PageRequest) -> None:
        self._requests[request] = grant, _Backoff()

    def call(self, call: Call, taker: OnAnswers) -> None:
        self._calls[call.job, call.attempt, call.number] = call, taker, _Backoff()

    def report(self, report: Report) -> None:
        """It replaces any earlier report of its grant that is not partial."""
        self._of_grant(report.grant).take(report)
        if report.running is None and not report.partial:
            self.held.discard(report.grant)
            self._progress.pop((report.grant, None), None)
            self._requests = {key: of for key, of in self._requests.items() if of[0] in self.held}

    def repeat(self) -> None:
        """Say everything unanswered again at once, as after a new connection."""
        self._last_sent = float("-inf")
        for backoff in (*self._claims.values(), *(p.backoff for p in self._unconfirmed.values())):
            backoff.reset()
        for _, backoff in self._requests.values():
            backoff.reset()
        for _, _, backoff in self._calls.values():
            backoff.reset()

    def receive(self, reply: Reply) -> Events:
        if reply.epoch < self._epoch:
            return Events()
        if reply.epoch > self._epoch or (self.known and not reply.known):
            self.repeat()
        self._epoch, self._heartbeat, self.known = reply.epoch, reply.heartbeat, reply.known
        self._pace = min(reply.pace, reply.heartbeat)
        if numbers := set(reply.confirmed):
            for each in self._unconfirmed.values():
                each.confirm(numbers)
            self._unconfirmed = {
                grant: each
                for grant, each in self._unconfirmed.items()
                if each.report or each.output
            }
        grants = [grant for grant in reply.grants if self._claims.pop(grant.id, None)]
        self.held.update(grant.id for grant in grants)
        return Events(
            grants,
            [offer for offer in reply.refusals if self._claims.pop(offer, None)],
            [
                (self._requests.pop(key)[0], key, page)
                for key, page in reply.pages
                if key in self._requests
            ],
            [stop for stop in reply.stops if stop.grant in self.held],
            self._answered(reply.answers),
            reply.drain,
            reply.yielding,
        )

    def next_update(self, now: float, status: Status) -> Update | None:
        claims = [offer for offer, backoff in self._claims.items() if backoff.take(now)]
        requests = [key for key, (_, backoff) in self._requests.items() if backoff.take(now)]
        calls = [call for call, _, backoff in self._calls.values() if backoff.take(now)]
        pressing = claims or requests or calls or self._declines
        if now < self._last_sent + self._pace and not pressing:
            return None
        due = [each for each in self._unconfirmed.values() if each.backoff.take(now)]
        events = pressing or due or self._progress
        if not (events or self._has_changed(status)) and now < self._last_sent + self._heartbeat:
            return None
        self._last_sent, self._last_status = now, status
        update = self._compose(status, claims, due)
        update.page_requests, update.calls = requests, calls
        if len(self.held) < _MANY_GRANTS or now >= self._listed_at + self._heartbeat / 2:
            self._listed_at = now
            # A grant whose last report may have gone missing must not look abandoned.
            sent = set(due)
            unreported = {grant for grant, each in self._unconfirmed.items() if each not in sent}
            update.held = sorted(self.held | unreported)
        return update

    def farewell(self, status: Status) -> Update:
        update = self._compose(status, [], list(self._unconfirmed.values()))
        update.leaving = True
        return update

    def _answered(self, answers: list[Answer]) -> dict[OnAnswers, list[Answer]]:
        found: dict[OnAnswers, list[Answer]] = {}
        for answer in answers:
            if asked := self._calls.pop((answer.job, answer.attempt, answer.number), None):
                found.setdefault(asked[1], []).append(answer)
        return found

    def _has_changed(self, status: Status) -> bool:
        """In a way that bears on what the worker is offered, or on what its loss would mean."""
        last, much = self._last_status, self._hello.capacity.memory / 20
        return (
            status.listening != last.listening
            or status.draining != last.draining
            or status.warm != last.warm
            or status.cpus_taken != last.cpus_taken
            or abs(status.memory_taken - last.memory_taken) > much
            or bool(status.shortage) != bool(last.shortage)
            or abs(sum(status.shortage.values()) - sum(last.shortage.values())) > much
        )

    def _of_grant(self, grant: int) -> _Unconfirmed:
        return self._unconfirmed.get(grant) or self._unconfirmed.setdefault(grant, _Unconfirmed())

    def _compose(self, status: Status, claims: list[int], due: list[_Unconfirmed]) -> Update:
        self._number += 1
        update = Update(
            worker=self.worker,
            group=self.group,
            number=self._number,
            status=status,
            protocol=PROTOCOL,
            hello=None if self.known else self._hello,
            claims=claims,
            declines=self._declines,
            progress=list(self._progress.values()),
        )
        self._declines, self._progress = [], {}
        for each in due:
            each.load(update)
        return update
