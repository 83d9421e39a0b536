"""What a submitter says: a job type's description, a job's options, and a submission."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Raw, Struct, structs

from shunter.protocol.traces import Carrier

DEFAULT_GROUP = "default"
DEFAULT_PRIORITY = 5

# Why a child may not wait for something.
OUT_OF_REACH = "A job may name only itself, what it waited for and what it submitted."
OWN_TREE = (
    "It would be in the tree of job {}, and so would wait for itself. "
    "Wait for the trees of its siblings."
)

# A time, or seconds from a starting point. A time without a zone is in the owner's zone.
When = datetime | float


class Ref(Struct, frozen=True, omit_defaults=True):
    """Something to wait for. A sibling is the nth submission of the same running job."""

    kind: Literal["job", "batch", "sibling"]
    id: int
    tree: bool = False  # with all that job's descendants

    def __str__(self) -> str:
        return f"{'tree' if self.tree else self.kind}:{self.id}"

    def among(self, siblings: list["Ref"]) -> "Ref":
        """For a sibling: what it names, now that those are stored."""
        found = siblings[self.id]
        return Ref(found.kind, found.id, self.tree and found.kind == "job")


class Rate(Struct, frozen=True):
    starts: int
    seconds: float


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Checked options in plain units (seconds, bytes). `None` means "not said"."""

    priority: int | None = None
    deadline: When | None = None  # seconds count from when the job may start
    urgent: bool | None = None
    group: str | None = None
    estimate: float | None = None
    memory: int | None = None
    cpus: float | None = None
    resources: dict[str, int] | None = None
    size: float | None = None
    retries: int | None = None
    retry_on: tuple[str, ...] | None = None  # classes, each as `Name` or `package.Name`
    timeout: float | None = None
    expires: When | None = None  # seconds count from when the job may start
    rerun_if_lost: bool | None = None
    preemptible: bool | None = None
    start_at: When | None = None  # seconds count from submission
    after: tuple[Ref, ...] | None = None
    after_finished: tuple[Ref, ...] | None = None
    idempotency_key: str | None = None
    unique: str | None = None  # may name arguments, as "{url}"
    unique_for: float | None = None
    limit_key: str | None = None  # may name arguments, as "shop:{shop}"
    concurrency: int | None = None
    rate: Rate | None = None
    notify: bool | None = None

    def over(self, defaults: "Options") -> "Options":
        """These options, with `defaults` wherever they say nothing."""
        said = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(defaults, **said)

    def retries_after(self, raised: tuple[str, ...]) -> int:
        """`raised` names an exception's class and its bases. A timeout names none."""
        wanted = ("builtins.Exception",) if self.retry_on is None else self.retry_on
        covered = any(_is_called(found, name) for found in raised for name in wanted)
        return (self.retries or 0) if covered or not raised else 0


def class_name(kind: type) -> str:
    """A script's classes go by name alone, since a worker imports it as a module."""
    in_script = kind.__module__ in ("__main__", "__mp_main__")
    return kind.__name__ if in_script else f"{kind.__module__}.{kind.__name__}"


def _is_called(found: str, name: str) -> bool:
    """Packages export classes from their modules, so `requests.Timeout` names one too."""
    package, dot, last = name.rpartition(".")
    return found.rpartition(".")[2] == last and found.startswith(package + dot)


class ScheduleSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A schedule that is declared in code."""

    name: str
    cron: str
    zone: str = ""  # empty: the site's
    arguments: dict[str, Any] = {}
    options: Options = Options()


class Sharing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a type's jobs share processes and calls. The code that a worker has decides it."""

    per_process: int = 1
    chunk: int | None = None
    chunk_wait: float = 0.0
    pool: str | None = None

    @property
    def at_once(self) -> int:
        return self.chunk or self.per_process


class TypeSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that the site needs to offer and check a job type without having its code."""

    name: str
    schema: dict[str, Any]  # JSON Schema of the arguments
    doc: str = ""
    module: str = ""  # that defines it
    defaults: Options = Options()
    size_argument: str | None = None
    public: bool = False
    aliases: tuple[str, ...] = ()
    schedules: tuple[ScheduleSpec, ...] = ()
    sharing: Sharing | None = None
    durable: bool = False


class Submission(Struct, kw_only=True, omit_defaults=True):
    """Jobs of one type with the same options: one for each JSON object in `arguments`."""

    type: str
    arguments: list[Raw]
    options: Options = Options()
    # Sent by code that has the type, so that it can submit before any worker has announced it.
    spec: TypeSpec | None = None
    trace: Carrier | None = None


class Child(Struct):
    """What one `submit` or `submit_many` inside a running job asked for."""

    submission: Submission
    batch: bool
