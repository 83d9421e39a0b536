"""A sandbox's jobs: accepting them as the site would, and knowing which are ready."""

import heapq
import threading
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw, json, structs

from shunter.client.records import Record
from shunter.errors import Conflict, InvalidInput, NotFound
from shunter.protocol import keys
from shunter.protocol.equality import equal_arguments
from shunter.protocol.retry_policy import RetryCounters
from shunter.protocol.spec import (
    DEFAULT_PRIORITY,
    OUT_OF_REACH,
    OWN_TREE,
    Child,
    Options,
    Ref,
    Submission,
)
from shunter.protocol.states import FINAL, Outcome, State
from shunter.protocol.wire import End, Parent
from shunter.sdk import definition
from shunter.sdk.definition import JobType

_Key = tuple[bool, str]  # whether it is a batch's, and the idempotency key


@dataclass
class Submitted:
    """A job in a sandbox. `arguments` are as its function gets them."""

    id: int
    type: str
    arguments: dict[str, Any]
    options: Options
    state: State = State.QUEUED
    result: Any = None
    error: str = ""
    attempts: list[End] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.type}({arguments}) with {json.encode(self.options).decode()}"


@dataclass
class _Plan:
    job_type: JobType[..., Any] | None  # None if it was submitted by name, and is not imported
    arguments: Raw
    parents: dict[int, bool] = field(default_factory=dict)  # and whether each must succeed
    awaited: set[int] = field(default_factory=set)
    counters: RetryCounters = field(default_factory=RetryCounters)
    given: list[Parent] = field(default_factory=list)  # parents that are no jobs of the sandbox
    owner: str | None = None
    raised: BaseException | None = None
    orphaned: bool = False
    children: list[int] = field(default_factory=list)
    submitted: set[Ref] = field(default_factory=set)  # if it is durable
    log: list[Record] = field(default_factory=list)
    ended: int = 0  # its place in the order of endings


class JobStore:
    def __init__(self, first_id: int = 1) -> None:
        self._first_id = first_id
        self.jobs: list[Submitted] = []
        self._plans: dict[int, _Plan] = {}
        self._batches: list[list[Submitted]] = []
        self._keys: dict[_Key, tuple[Submission, int]] = {}
        self._stand_ins: dict[int, dict[int, int]] = {}
        self._unique: dict[tuple[str, str], Submitted] = {}  # the last to take each type's key
        self._dependants: defaultdict[int, list[Submitted]] = defaultdict(list)
        self._ready: list[tuple[int, int]] = []  # a heap, by priority and then arrival
        self._accepting = threading.RLock()

    def submit(self, submission: Submission) -> int:
        with self._accepting:
            return self._accept(Child(submission, False))

    def submit_batch(self, submission: Submission) -> int:
        with self._accepting:
            return self._accept(Child(submission, True))

    def adopt(self, parent: int, child: Child) -> int:
        """Store a durable job's child."""
        for ref in _named(child.submission.options):
            self._check_reach(self._find(parent), ref)
        known, number = len(self.jobs), self._accept(child)
        self._plans[parent].children += (each.id for each in self.jobs[known:])
        self._plans[parent].submitted.add(Ref("batch" if child.batch else "job", number))
        return number

    def _check(self, child: Child, taken: Mapping[_Key, tuple[Submission, int]]) -> _Key:
        """Refuse it as the site would, or return its key."""
        submission, options = child.submission, child.submission.options
        if job_type := _type_of(submission):
            for arguments in submission.arguments:
                if submission.spec is None:
                    job_type.decode(arguments)
                _options_of(job_type, options, arguments)
        counts = {"job": self._first_id + len(self.jobs) - 1, "batch": len(self._batches)}
        for ref in _named(options):
            if ref.kind != "sibling" and ref.id > counts[ref.kind]:
                raise InvalidInput(f"There is no {ref.kind} {ref.id} to wait for. Check the id.")
        key = (child.batch, options.idempotency_key or "")
        if options.idempotency_key and key in taken and not _is_same(submission, taken[key][0]):
            raise Conflict(f"The idempotency key {key[1]!r} has other arguments. Use a new key.")
        return key

    def _check_children(self, end: End) -> None:
        """One that is refused fails the attempt, and then none is stored."""
        taken = ChainMap({}, self._keys)
        try:
            for child in end.children:
                taken[self._check(child, taken)] = child.submission, 0
                for ref in _named(child.submission.options):
                    self._check_reach(self._find(end.job), ref)
        except (Conflict, InvalidInput) as error:
            end.outcome = Outcome.ABORTED
            end.error = f"Could not store the jobs that it submitted: {error}"

    def _check_reach(self, submitter: Submitted, ref: Ref) -> None:
        """A child's worker must not learn the results of just any job."""
        if ref.kind == "sibling" or Ref(ref.kind, ref.id) in self._plans[submitter.id].submitted:
            return
        given = _named(submitter.options)
        if ref.tree:
            if submitter in self._tree(ref.id):
                raise InvalidInput(OWN_TREE.format(ref.id))
            may = ref.id in self._ids([each for each in given if each.tree])
        elif ref.kind == "batch":
            may = ref in given
        else:
            may = ref.id == submitter.id or ref.id in self._plans[submitter.id].parents
        if not may:
            raise InvalidInput(f"There is no {ref.kind} {ref.id} to wait for. {OUT_OF_REACH}")

    def _holder(self, type: str, key: str | None) -> Submitted | None:
        """No time passes, so `unique_for` never runs out."""
        job = None if key is None else self._unique.get((type, key))
        is_kept = job and job.state is State.SUCCEEDED and job.options.unique_for
        return job if job and (job.state not in FINAL or is_kept) else None

    def _takes_key_back(self, job: Submitted) -> bool:
        if (key := job.options.unique) is not None:
            if (holder := self._holder(job.type, key)) and holder.state not in FINAL:
                return False
            self._unique[job.type, key] = job
            job.state = State.NEW
        return True

    def _accept(self, child: Child) -> int:
        submission = child.submission
        job_type = _type_of(submission)
        options = submission.options.over(job_type.spec.defaults if job_type else Options())
        key = self._check(child, self._keys)
        if key in self._keys:
            return self._keys[key][1]
        jobs, stand_ins = [], {}
        name = job_type.name if job_type else submission.type
        for row, arguments in enumerate(submission.arguments):
            values = job_type.decode(arguments) if job_type else json.decode(arguments)
            own = _options_of(job_type, options, arguments) if job_type else options
            if holder := self._holder(name, own.unique):
                stand_ins[row] = holder.id
                continue
            job = Submitted(self._first_id + len(self.jobs), name, values, own)
            if own.unique is not None:
                self._unique[name, own.unique] = job
            self.jobs.append(job)
            jobs.append(job)
            self._plans[job.id] = _Plan(job_type, arguments)
            self._enter(job)
        if child.batch:
            self._batches.append(jobs)
            self._stand_ins[len(self._batches)] = stand_ins
        number = len(self._batches) if child.batch else stand_ins.get(0) or jobs[0].id
        if options.idempotency_key:
            self._keys[key] = submission, number
        return number

    def _accept_children(self, children: list[Child]) -> None:
        stored: list[Ref] = []

        def resolve(refs: tuple[Ref, ...] | None) -> tuple[Ref, ...] | None:
            return refs and tuple(
                ref.among(stored) if ref.kind == "sibling" else ref for ref in refs
            )

        for child in children:
            said = child.submission.options
            child.submission.options = structs.replace(
                said, after=resolve(said.after), after_finished=resolve(said.after_finished)
            )
            stored.append(Ref("batch" if child.batch else "job", self._accept(child)))

    def _enter(self, job: Submitted) -> None:
        """Again whenever all its known parents have ended, since a tree may have grown."""
        plan = self._plans[job.id]
        parents = dict.fromkeys(self._ids(job.options.after), True)
        for parent in self._ids(job.options.after_finished):
            parents.setdefault(parent, False)
        for parent in parents.keys() - plan.parents.keys():
            self._dependants[parent].append(job)
        plan.parents = parents
        plan.awaited = {id for id in plan.parents if self._find(id).state not in FINAL}
        job.state = State.NEW
        if not plan.awaited:
            self._free(job)

    def _free(self, job: Submitted) -> None:
        job.state = State.QUEUED
        heapq.heappush(self._ready, (-(job.options.priority or DEFAULT_PRIORITY), job.id))

    def _ids(self, refs: Sequence[Ref] | None) -> list[int]:
        return [job.id for ref in refs or () for job in self._jobs_of(ref)]

    def _jobs_of(self, ref: Ref) -> list[Submitted]:
        if ref.kind == "batch":
            return self._members(ref.id)
        return self._tree(ref.id) if ref.tree else [self._find(ref.id)]

    def _tree(self, root: int) -> list[Submitted]:
        ids = [self._find(root).id]
        for id in ids:
            ids += self._plans[id].children
        return list(map(self._find, sorted(ids)))

    def _find(self, job_id: int) -> Submitted:
        if job_id not in self._plans:
            raise NotFound(f"There is no job {job_id} in this sandbox.")
        return self.jobs[job_id - self._first_id]

    def _members(self, batch_id: int) -> list[Submitted]:
        if not 0 < batch_id <= len(self._batches):
            raise NotFound(f"There is no batch {batch_id} in this sandbox.")
        return self._batches[batch_id - 1]


def _named(options: Options) -> tuple[Ref, ...]:
    return (*(options.after or ()), *(options.after_finished or ()))


def _options_of(job_type: JobType[..., Any], said: Options, arguments: Raw) -> Options:
    """With its `unique` key filled in."""
    keys.check(options := said.over(job_type.spec.defaults))
    if options.unique is None:
        return options
    filled = keys.filled(options, job_type.spec, json.decode(arguments))
    return structs.replace(options, unique=filled.unique)


def _is_same(one: Submission, other: Submission) -> bool:
    schema = job_type.spec.schema if (job_type := _type_of(one)) else {}
    return (one.type, len(one.arguments)) == (other.type, len(other.arguments)) and all(
        equal_arguments(schema, json.decode(ours), json.decode(theirs))
        for ours, theirs in zip(one.arguments, other.arguments, strict=True)
    )


def _type_of(submission: Submission) -> JobType[..., Any] | None:
    if submission.spec is None:
        return definition.named(submission.type)
    for job_type in definition.defined.values():
        if job_type.name == submission.type and job_type.spec is submission.spec:
            return job_type
    raise InvalidInput(f"Unknown job type {submission.type!r}. Import the module that defines it.")
