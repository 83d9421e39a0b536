"""A user who keeps submitting, cancelling and retrying, whatever is broken."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from benchmarks.chaos.evidence import Promise
from benchmarks.chaos.saving import EVENT, journey, resumable
from benchmarks.chaos.workload import CHILDREN, brief, chunked, lasting, threaded, waiting
from shunter.client.http import HttpBackend
from shunter.errors import Conflict, ShunterError, Unavailable
from shunter.protocol.spec import Rate
from shunter.sdk.definition import JobType
from shunter.sdk.handles import Batch, Handle

CONCURRENCY = 2
RATE = Rate(starts=4, seconds=1)
LIMIT = {"limit_key": "shop", "concurrency": CONCURRENCY, "rate": f"{RATE.starts}/s"}
FOR_EVER = 3600

T = TypeVar("T")


class Load:
    def __init__(self, client: HttpBackend, seed: int) -> None:
        self.promises: list[Promise] = []
        self.given_up = threading.Event()
        self._client = client
        self._draw = random.Random(f"load {seed}")
        self._to_cancel: list[tuple[Promise, Handle]] = []
        self._to_retry: list[Handle] = []
        self._to_answer: list[Promise] = []
        self._accepted = 0

    def wave(self, until_jobs: int) -> None:
        """Submit some of every sort, and fill up with brief jobs to a total of `until_jobs`."""
        self.follow_up()
        self._plain_jobs()
        self._draw.choice([self._pipeline, self._doomed_pipeline, self._revived_pipeline])()
        self._cancelled_jobs()
        self._batch(lasting, 5, [0.02, 0.02, 0.3], limited=True)
        self._sharing_jobs()
        self._saving_jobs()
        while (left := until_jobs - self._accepted) > 0:
            # A member that runs long splits its pack.
            seconds = [0] * 300 + [0.002] * 30 + [0.4]
            self._batch(brief, min(left, self._draw.randint(20, 150)), seconds)

    def follow_up(self) -> bool:
        """Answer, cancel and retry what earlier waves left for that. Says whether all is done."""
        while self._to_answer:
            self._send(self._to_answer.pop(), 1)
        while self._to_cancel:
            self._cancel(*self._to_cancel.pop())
        self._to_retry = [handle for handle in self._to_retry if not self._retry(handle)]
        return not self._to_retry

    def _plain_jobs(self) -> None:
        draw = self._draw
        for _ in range(2):
            self._one(lasting, draw.uniform(0.1, 1.5), priority=draw.randint(1, 10))
            self._one(lasting, draw.uniform(0.1, 1.5), rerun_if_lost=False)
        self._one(brief, rerun_if_lost=False)
        self._one(lasting, draw.uniform(0.1, 1), act="daemon", urgent=True)
        self._one(lasting, 0.1, start_at=draw.uniform(0.5, 3), memory="600MiB", deadline=5)
        self._one(draw.choice([brief, lasting]), act="raise", retries=2)
        self._one(draw.choice([brief, lasting]), act=draw.choice(["retry", "crash"]))
        self._one(lasting, FOR_EVER, act="overrun", fate="failed", timeout=0.3)

    def _sharing_jobs(self) -> None:
        draw = self._draw
        sharing = draw.choice([waiting, threaded])
        self._batch(sharing, 15, [0, 0.05, 0.3, 1])
        self._batch(sharing, 2, [0.02], limited=True)
        self._batch(chunked, 10, [0, 0.01, 0.1])
        self._to_cancel.append(self._one(waiting, FOR_EVER, fate="cancelled"))
        self._one(waiting, FOR_EVER, act="overrun", fate="failed", timeout=0.3)
        self._one(threaded, 0.1, act="raise", retries=2)

    def _saving_jobs(self) -> None:
        draw = self._draw
        self._one(resumable, act=draw.choice(["", "raise", "crash"]), retries=2)
        for act in ("", "crash"):
            promise, _ = self._one(journey, draw.choice([0, 0.1, 0.4]), act)
            promise.events = (f"{promise.name}-early", f"{promise.name}-late")
            child = Promise(f"{promise.name}.child", child_of=promise.name, of_durable=True)
            self.promises.append(child)
            self._send(promise, 0)
            self._to_answer.append(promise)

    def _pipeline(self) -> None:
        source, handle = self._one(lasting, 0.3, act="spawn")
        children = tuple(f"{source.name}.{n}" for n in range(CHILDREN))
        self.promises += [Promise(name, child_of=source.name) for name in children]
        self.promises.append(Promise(f"{source.name}.last", after=children, child_of=source.name))
        names, batch = self._batch(brief, 10, [0], after=handle)
        for promise in self.promises[-len(names) :]:
            promise.after = (source.name,)
        self._one(lasting, 0.1, after=batch)[0].after = names
        whole_tree = (source.name, *children, f"{source.name}.last")
        self._one(brief, after=handle.tree)[0].after = whole_tree

    def _doomed_pipeline(self) -> None:
        source, handle = self._one(lasting, act="fail", fate="failed")
        self._one(brief, after=handle)[0].after = (source.name,)
        self._one(brief, after_finished=handle)[0].after_finished = (source.name,)

    def _revived_pipeline(self) -> None:
        source, handle = self._one(lasting, act="fail once")
        dependant, _ = self._one(brief, after=handle)
        dependant.after = (source.name,)
        source.retried_by_hand = dependant.retried_by_hand = True
        self._to_retry.append(handle)

    def _cancelled_jobs(self) -> None:
        self._to_cancel.append(self._one(lasting, FOR_EVER, act="daemon", fate="cancelled"))
        self._cancel(*self._one(brief, fate="cancelled", start_at=FOR_EVER))
        self._cancel(*self._one(self._draw.choice([brief, lasting])))  # a race with its start

    def _one(
        self, type: JobType, seconds: float = 0, act: str = "", fate: str = "succeeded", **options
    ) -> tuple[Promise, Handle]:
        [name] = self._names(1)
        promise = Promise(name, fate, act=act, once=options.get("rerun_if_lost") is False)
        promise.not_before = time.time() + options.get("start_at", 0)
        submitter = type.options(idempotency_key=name, **options)
        handle = self._insist(lambda: submitter.submit(name, seconds, act))
        promise.id = handle.id
        self.promises.append(promise)
        return promise, handle

    def _batch(
        self, type: JobType, count: int, seconds: list[float], limited: bool = False, **options
    ) -> tuple[tuple[str, ...], Batch]:
        names = self._names(count)
        rows = [{"name": name, "seconds": self._draw.choice(seconds)} for name in names]
        submitter = type.options(idempotency_key=names[0], **options, **LIMIT if limited else {})
        batch = self._insist(lambda: submitter.submit_many(rows))
        self.promises += [Promise(name, limited=limited) for name in names]
        return names, batch

    def _names(self, count: int) -> tuple[str, ...]:
        self._accepted += count
        return tuple(f"n{n}" for n in range(self._accepted - count, self._accepted))

    def _cancel(self, promise: Promise, handle: Handle) -> None:
        self._insist(handle.cancel)
        promise.cancelled_at = time.time()

    def _send(self, promise: Promise, place: int) -> None:
        value = promise.events[place]
        event = {"name": EVENT, "value": value, "idempotency_key": value}
        with suppress(Conflict):  # It has ended, which the checker judges.
            self._insist(lambda: self._client.post(f"jobs/{promise.id}/events", event))

    def _retry(self, handle: Handle) -> bool:
        state = self._insist(lambda: handle.state)
        if state == "failed":
            self._insist(lambda: self._client.post("jobs/retry", {"ids": [handle.id]}))
        return state in ("failed", "succeeded")

    def _insist(self, call: Callable[[], T]) -> T:
        while True:
            try:
                return call()
            except ShunterError as error:
                outage = type(error) in (Unavailable, ShunterError)
                if not outage or self.given_up.wait(0.2):
                    raise
