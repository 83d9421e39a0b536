"""The options, as type checkers see them. `protocol/options.py` checks their values."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Protocol, TypedDict

from shunter.protocol.spec import Ref

Duration = float | str | timedelta
When = Duration | date


class _Submitted(Protocol):
    @property
    def ref(self) -> Ref: ...


_Parent = _Submitted | int | str
_Exception = type[BaseException] | str


class CommonOptions(TypedDict, total=False):
    priority: int | None
    deadline: When | None
    urgent: bool | None
    group: str | None
    estimate: Duration | None
    memory: float | str | None
    cpus: float | None
    resources: Mapping[str, int] | Iterable[str] | None
    size: float | str | None
    retries: int | None
    retry_on: _Exception | Iterable[_Exception] | None
    timeout: Duration | None
    expires: When | None
    rerun_if_lost: bool | None
    preemptible: bool | None
    start_at: When | None
    unique: str | None
    unique_for: Duration | None
    limit_key: str | None
    concurrency: int | None
    rate: str | None
    notify: bool | None


class JobOptions(CommonOptions, total=False):
    """What `.options(...)` takes."""

    after: _Parent | Iterable[_Parent] | None
    after_finished: _Parent | Iterable[_Parent] | None
    idempotency_key: str | int | None


class TypeOptions(CommonOptions, total=False):
    """What `@job(...)` takes, beside `chunk`."""

    name: str | None
    public: bool
    durable: bool
    aliases: Iterable[str]
    per_process: int | None
    chunk_wait: Duration | None
    pool: str | None
