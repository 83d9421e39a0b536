"""From one row to one job, or to what is wrong with it."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from shunter import limits
from shunter.errors import Forbidden, InvalidInput, NotFound
from shunter.parsing.wording import quote
from shunter.protocol import references
from shunter.protocol.schemas import InvalidArguments, check_arguments
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter.sdk import arguments
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission.preparation import Preparation
from shunter_jobs.services.uploads import columns
from shunter_jobs.services.uploads.cells import Cells, Converter
from shunter_jobs.services.uploads.table import Table, as_text
from shunter_jobs.services.uploads.writing import BLANKS

MOST_TYPES = 100  # names in one file, known or not

# The options that can be well formed and still refused, for who asks or for what they name.
_GUARDED = {"urgent", "group", "limit_key", "concurrency", "rate", "after", "after_finished"}
_NO_OPTIONS = Options()


class RowJob(Struct, array_like=True, gc=False):
    type: str
    arguments: Raw
    options: Options


Faults = dict[str, str]  # by column; "" is the whole row


class RowReader:
    def __init__(self, table: Table, user: access.User, chosen: TypeSpec | None) -> None:
        self._table, self._user, self._chosen = table, user, chosen
        self.cells = Cells(table)
        self.type_at = columns.type_column(table.columns, chosen)
        self.outcomes = columns.outcome_columns(table.columns)
        self.types: dict[str, TypeReader | str] = {}
        if self.type_at is None:
            if chosen is None:
                raise InvalidInput("Choose a job type, or give the file a column named 'type'.")
            self.types[""] = self._type_reader(chosen)

    def read(self, cells: list[Any]) -> RowJob | Faults:
        name = "" if self.type_at is None else as_text(cells[self.type_at]).strip()
        reader = self.types.get(name) or self._meet(name)
        if isinstance(reader, str):
            return {self._table.columns[self.type_at or 0]: reader}
        return reader.read(cells)

    def _meet(self, name: str) -> "TypeReader | str":
        if len(self.types) >= MOST_TYPES:
            raise InvalidInput(
                f"The file's type column has more than {MOST_TYPES} different names."
            )
        try:
            self.types[name] = self._type_reader(self._spec(name))
        except InvalidInput as error:
            self.types[name] = str(error)
        return self.types[name]

    def _spec(self, name: str) -> TypeSpec:
        if self._chosen is None:
            if not name:
                raise InvalidInput("it is empty. Name the job's type.")
            return catalog.find(name, self._user)
        if name not in ("", self._chosen.name, *self._chosen.aliases):
            raise InvalidInput(
                f"it says {quote(name)}, but {self._chosen.name} was chosen. "
                "Choose no type, or put # before the column's name to leave it out."
            )
        return self._chosen

    def _type_reader(self, spec: TypeSpec) -> "TypeReader":
        roles = columns.assign(self._table.columns, spec, {self.type_at, *self.outcomes})
        return TypeReader(spec, roles, self._table.columns, self.cells, self._user)


class TypeReader:
    def __init__(
        self,
        spec: TypeSpec,
        roles: columns.Roles,
        names: list[str],
        cells: Cells,
        user: access.User,
    ) -> None:
        self.spec, self.roles, self._names = spec, roles, names
        self._preparation = Preparation(user)
        self._user = user
        self._file_refusal = lru_cache(1_024)(self._check_file)
        # In the type's order, so that the order of the columns changes no job.
        order = dict.fromkeys([*columns.argument_names(spec), *roles.arguments])
        self._arguments = [
            (name, at, cells.argument(spec, name, at))
            for name in order
            if (at := roles.arguments.get(name)) is not None
        ]
        self._blanks_at = columns.blanks_column(names)
        self._options = [
            (name, at, self._permitted(name, cells.option(name, at)))
            for name, at in roles.options.items()
        ]

    def read(self, cells: list[Any]) -> RowJob | Faults:
        faults: Faults = {}
        values = self._convert(self._arguments, cells, faults)
        options = self._convert(self._options, cells, faults)
        try:
            if self._blanks_at is not None and (blanks := as_text(cells[self._blanks_at])):
                values = self._with_blanks(values, blanks)
            check_arguments(self.spec, values)
            encoded = msgspec.json.encode(values)
            arguments.check_size(encoded, limits.ARGUMENTS_BYTES)
            if arguments.may_be_deep(encoded):
                arguments.check_value(values)
            if references.MARK in encoded:
                self._check_files(values)
        except InvalidArguments as error:
            for name, problem in error.problems.items():
                at = self.roles.arguments.get(name)
                faults.setdefault(name if at is None else self._names[at], problem)
        except InvalidInput as error:
            faults[""] = str(error)
        if faults:
            return faults
        return RowJob(self.spec.name, Raw(encoded), Options(**options) if options else _NO_OPTIONS)

    def _with_blanks(self, values: dict[str, Any], blanks: str) -> dict[str, Any]:
        """A cell that has been filled in since the export wins."""
        try:
            kept = msgspec.json.decode(blanks, type=dict[str, str | None])
        except msgspec.DecodeError:
            raise InvalidInput(f"its {BLANKS} is not as exported. Empty that cell.") from None
        given = {}
        for name, at, _ in self._arguments:
            value = values.get(name, UNSET)
            if value is UNSET or value is None:  # A skipped row's blanks go by its columns' names.
                value = kept.get(name, kept.get(self._names[at], value))
            if value is not UNSET:
                given[name] = value
        return given

    def _check_files(self, values: dict[str, Any]) -> None:
        problems = {
            name: refusal
            for name, value in values.items()
            for file in references.find(value)
            if (refusal := self._file_refusal(file["$file"], file["name"], file["size"]))
        }
        if problems:
            raise InvalidArguments(self.spec.name, problems)

    def _check_file(self, id: str, name: str, size: int) -> str:
        try:
            uses.check([{"$file": id, "name": name, "size": size}], self._user)
        except InvalidInput as error:
            return str(error)
        return ""

    def _convert(
        self, converters: list[tuple[str, int, Converter]], cells: list[Any], faults: Faults
    ) -> dict[str, Any]:
        values = {}
        for name, at, convert in converters:
            try:
                if (value := convert(cells[at])) is not UNSET:
                    values[name] = value
            except InvalidInput as error:
                faults[self._names[at]] = str(error)
        return values

    def _permitted(self, name: str, convert: Converter) -> Converter:
        @lru_cache(1_024)
        def refusal(value: Any) -> str:
            trial = Submission(type=self.spec.name, arguments=[], options=Options(**{name: value}))
            try:
                list(self._preparation.rows(trial))
            except (Forbidden, InvalidInput, NotFound) as error:
                return str(error)
            return ""

        def checked(cell: Any) -> Any:
            if (value := convert(cell)) is not UNSET and (message := refusal(value)):
                raise InvalidInput(message)
            return value

        return checked if name in _GUARDED else convert
