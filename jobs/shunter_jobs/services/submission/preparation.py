"""Checking a submission, and turning it into the rows that will be stored."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol import keys, references
from shunter.protocol.references import TEXT_MARK
from shunter.protocol.schemas import InvalidArguments, check_arguments
from shunter.protocol.spec import DEFAULT_PRIORITY, Options, Submission, TypeSpec, When
from shunter.sdk import tracing
from shunter.sdk.arguments import check_value, may_be_deep
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.submission.parents import Parents, Submitter
from shunter_jobs.store import sql
from shunter_jobs.store.new_jobs import NewJob

_ESCAPES = re.compile(r"(?:\\(?:u.{4}|.))+")


class Preparation:
    """Prepares one owner's submissions. `from_code` says that the type's own code checked them."""

    def __init__(
        self, owner: access.User, *, from_code: bool = False, submitter: Submitter | None = None
    ) -> None:
        self.owner = owner
        self._from_code = from_code
        self.parents = Parents(owner, submitter)
        self.has_files = False
        self.prepared: dict[str, TypeSpec] = {}  # by the names that they were submitted under
        self._specs: dict[str, TypeSpec] = {}

    def rows(self, submission: Submission) -> Iterator[NewJob]:
        spec = self.prepared[submission.type] = self._spec(submission)
        if not self._from_code:
            access.check_options(self.owner, submission.options, spec.defaults)
        options = self.options(submission)
        keys.check(options)
        if options.limit_key is None and (options.concurrency or options.rate):
            options = structs.replace(options, limit_key=spec.name)
        template = self._template(submission.type, options)
        template.unique = options.unique
        template.own_size = options.size != spec.defaults.size
        template.own_estimate = options.estimate != spec.defaults.estimate
        if carrier := submission.trace or tracing.carrier():
            template.trace = sql.as_json(carrier)
        checked = self._from_code and submission.spec is not None
        sized_by = spec.size_argument if options.size is None else None
        keyed_by_argument = keys.name_arguments(options)
        must_read = not checked or sized_by or keyed_by_argument

        for raw in submission.arguments:
            size = len(raw)
            if size > limits.ARGUMENTS_BYTES:
                raise InvalidInput(
                    f"The arguments take {size:,} bytes, and the limit is "
                    f"{limits.ARGUMENTS_BYTES:,}. Pass large input as a File."
                )
            row = structs.replace(
                template,
                args=str(raw, "utf-8"),
                size=size if options.size is None else options.size,
            )
            if must_read or TEXT_MARK in row.args:
                arguments = decode_arguments(raw)
                if not checked:
                    _check(spec, raw, arguments)
                    row.args = _plainly_spelled(row.args)
                if TEXT_MARK in row.args and any(references.find(arguments)):
                    self.has_files = True
                    if options.size is None:
                        row.size = _size_of(arguments)
                if sized_by:
                    row.size = _size_of(keys.argument(spec, arguments, sized_by))
                if keyed_by_argument:
                    own = keys.filled(options, spec, arguments)
                    row.options, row.unique = _other_options(own), own.unique
            yield row

    def options(self, submission: Submission) -> Options:
        """With its type's defaults."""
        return submission.options.over(self._spec(submission).defaults)

    def _spec(self, submission: Submission) -> TypeSpec:
        if submission.spec and (self._from_code or access.is_operator(self.owner)):
            return submission.spec
        if submission.type not in self._specs:
            user = None if self._from_code else self.owner
            self._specs[submission.type] = catalog.find(submission.type, user)
        return self._specs[submission.type]

    def _template(self, type: str, options: Options) -> NewJob:
        return NewJob(
            type,
            "",
            0,
            min(options.priority or DEFAULT_PRIORITY, access.priority_cap(self.owner)),
            _other_options(options),
            bool(options.urgent),
            options.group or "",
            options.idempotency_key or "",
            *self._split(options.start_at),
            *self._split(options.deadline),
            *self._split(options.expires),
            self.parents.take(options),
        )

    def _split(self, when: When | None) -> tuple[datetime | None, float | None]:
        if isinstance(when, datetime):
            return access.localize(when, self.owner), None
        return None, when


def check_input(spec: TypeSpec, raw: msgspec.Raw) -> None:
    """Check one job's arguments, which the type's own code has not seen."""
    _check(spec, raw, decode_arguments(raw))


def _check(spec: TypeSpec, raw: msgspec.Raw, arguments: dict[str, Any]) -> None:
    if may_be_deep(raw):
        try:
            check_value(arguments)
        except InvalidInput as error:
            raise InvalidArguments(spec.name, {"": str(error)}) from None
    check_arguments(spec, arguments)


def _plainly_spelled(json: str) -> str:
    """With no needless escape, which would hide text from a search and a file from its check."""
    if "\\u" not in json and "\\/" not in json:
        return json
    return _ESCAPES.sub(lambda run: sql.as_json(msgspec.json.decode(f'"{run[0]}"'))[1:-1], json)


def _other_options(options: Options) -> str:
    """What has no column. Durations stay, since they count anew when a job is retried by hand."""
    return sql.as_json(
        structs.replace(
            options,
            priority=None,
            urgent=None,
            group=None,
            size=None,
            start_at=None,
            idempotency_key=None,
            after=None,
            after_finished=None,
            deadline=None if isinstance(options.deadline, datetime) else options.deadline,
            expires=None if isinstance(options.expires, datetime) else options.expires,
        )
    )


def decode_arguments(raw: msgspec.Raw) -> dict[str, Any]:
    try:
        return msgspec.json.decode(raw, type=dict)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"The arguments must be a JSON object: {error}.") from None


def _size_of(value: Any) -> float:
    # A reference that misstates its file's size is refused before the job is stored.
    if isinstance(value, dict | list) and (files := list(references.find(value))):
        value = sum(_size_of(file["size"]) for file in files)
    if isinstance(value, int | float):
        return float(min(max(value, 0), 1e300))
    return len(value or "")
