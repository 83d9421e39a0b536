"""What requests send, and how a request to submit becomes a submission."""

from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from shunter import limits
from shunter.errors import InvalidInput
from shunter.parsing.formatted_values import with_zone
from shunter.protocol import schemas
from shunter.protocol.options import check_name, parse_options
from shunter.protocol.spec import Submission, TypeSpec
from shunter.protocol.wire import Id
from shunter.sdk import arguments
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.submission.preparation import check_input, decode_arguments

Arguments = Annotated[Raw, Meta(extra_json_schema={"type": "object"})]
OptionValues = Annotated[
    dict[str, Any], Meta(description="Options by name.", examples=[{"priority": 8}])
]
Description = Annotated[
    Raw,
    Meta(description="From staff only: the type's description, if no worker has announced it."),
]


class Body(Struct, forbid_unknown_fields=True):
    pass


class NewJob(Body):
    type: str
    args: Arguments = field(default_factory=Raw)
    text: Annotated[
        dict[str, str], Meta(description="Arguments as typed text, to be read by their schema.")
    ] = {}
    options: OptionValues = {}
    spec: Description = field(default_factory=Raw)

    def submission(self, user: access.User) -> Submission:
        raw = self.args or Raw(b"{}")
        if self.text:
            spec = _described(self.spec, user) or catalog.find(self.type, user)
            typed = schemas.from_text(spec, self.text)
            typed = with_zone(typed, spec.schema, spec.schema, access.zone_of(user))
            raw = Raw(arguments.encode(decode_arguments(raw) | typed))
        return _submission(self, [raw], user)


class NewBatch(Body):
    type: str
    args: list[Arguments]
    options: OptionValues = {}
    name: str = ""
    spec: Description = field(default_factory=Raw)

    def submission(self, user: access.User) -> Submission:
        return _submission(self, self.args, user)


class Selection(Body):
    """The jobs that match every field given. With no field, `all` must be true."""

    ids: list[int | str] | UnsetType = UNSET
    state: list[str] | str | UnsetType = UNSET
    type: str | UnsetType = UNSET
    batch: int | str | UnsetType = UNSET
    parent: int | str | UnsetType = UNSET
    tree: int | str | UnsetType = UNSET
    group: str | UnsetType = UNSET
    since: float | str | UnsetType = UNSET
    search: str | UnsetType = UNSET
    all: bool = False


class JobIds(Body):
    ids: Annotated[list[Id], Meta(max_length=limits.IDS_AT_ONCE)]


class JobChange(Body):
    """A deadline that is a duration counts from now."""

    priority: int | str | None = None
    deadline: float | str | None = None
    urgent: bool | None = None


class SelectionChange(Selection):
    """The jobs to change, and what to give them. A deadline that is a duration counts from now."""

    priority: int | str | None = None
    deadline: float | str | None = None
    urgent: bool | None = None


class PauseTarget(Body):
    """Either a type or a group."""

    type: str | None = None
    group: str | None = None


class TypeName(Body):
    type: str


class WorkerName(Body):
    """A worker's name or id."""

    worker: str


def point_at_bad_item(submission: Submission, user: access.User) -> None:
    """Check a refused batch again, to say which of its items is at fault."""
    spec = submission.spec or catalog.find(submission.type, user)
    for index, raw in enumerate(submission.arguments):
        try:
            check_input(spec, raw)
        except InvalidInput as error:
            raise InvalidInput(f"Item {index} of the batch: {error}") from None


def _submission(body: NewJob | NewBatch, rows: list[Raw], user: access.User) -> Submission:
    return Submission(
        type=check_name(body.type),
        arguments=rows,
        options=parse_options(body.options),
        spec=_described(body.spec, user),
    )


def _described(raw: Raw, user: access.User) -> TypeSpec | None:
    return _checked_spec(bytes(raw)) if raw and access.is_operator(user) else None


@lru_cache(64)
def _checked_spec(data: bytes) -> TypeSpec | None:
    try:
        spec = msgspec.json.decode(data, type=TypeSpec | None)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"`spec` does not describe a job type: {error}.") from None
    if spec is None:
        return None
    schemas.check_schema(spec)
    defaults = parse_options(msgspec.to_builtins(spec.defaults))
    checked: TypeSpec = msgspec.structs.replace(spec, name=check_name(spec.name), defaults=defaults)
    return checked
