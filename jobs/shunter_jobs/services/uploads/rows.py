"""From one row to one job, or to what is wrong with it."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from shunter import limits
from shunter.errors import Forbidden, InvalidInput, NotFound
from shunter.parsing.formatted_values import uses_format, with_zone
from shunter.parsing.wording import quote
from shunter.protocol import references
from shunter.protocol.schemas import InvalidArguments, check_arguments
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter.sdk import arguments
from shunter_jobs.queries import access, catalog
from shunter_jobs.services.doubtful_times import TIME_OPTIONS, TimeDoubts
from shunter_jobs.services.files import uses
from shunter_jobs.services.submission.preparation import Preparation
from shunter_jobs.services.uploads import columns, literals
from shunter_jobs.services.uploads.cells import Cells, Converter
from shunter_jobs.services.uploads.documents import Documents
from shunter_jobs.services.uploads.file_cells import FileCells
from shunter_jobs.services.uploads.kept_rows import KeptRow
from shunter_jobs.services.uploads.lookalikes import AmbiguousColumns, OptionLookalikes
from shunter_jobs.services.uploads.table import Doubtful, RowNotes, Table, as_text
from shunter_jobs.services.uploads.writing import DOUBTS, EXTRA, LITERALS

MOST_TYPES = 100  # names in one file, known or not

# The options that can be well formed and still refused, for who asks or for what they name.
_GUARDED = {
    *("priority", "urgent", "group", "limit_key", "concurrency", "rate"),
    *("after", "after_finished"),
}
_NO_OPTIONS = Options()


class RowJob(Struct, array_like=True, gc=False):
    type: str
    arguments: Raw
    options: Options


class Row(Struct, array_like=True, gc=False):
    number: int
    kept: KeptRow
    job: RowJob | None
    exported_as: int | None  # the job that an export names for it


Faults = dict[str, str]  # by column; "" is the whole row


class RowReader:
    def __init__(
        self, table: Table, documents: Documents, user: access.User, chosen: TypeSpec | None
    ) -> None:
        self.table, self.documents, self.user, self._chosen = table, documents, user, chosen
        self.notes = RowNotes()
        self.cells = Cells(table, self.notes)
        self.time_doubts = TimeDoubts(user)
        known = set(access.types_of(user).values_list("name", flat=True))
        self.type_at = columns.type_column(table, chosen, known)
        self.exported = columns.ExportedColumns(table.columns)
        self._lookalikes = OptionLookalikes(table, self.type_at)
        self.types: dict[str, TypeReader | str] = {}
        if self.type_at is None:
            if chosen is None:
                raise InvalidInput("Choose a job type, or give the file a column named 'type'.")
            self.types[""] = self._type_reader(chosen, "")

    def read(self, cells: list[Any]) -> RowJob | Faults:
        name = "" if self.type_at is None else as_text(cells[self.type_at]).strip()
        reader = self.types.get(name) or self._meet(name)
        if isinstance(reader, str):
            return {self.table.columns[self.type_at or 0]: reader}
        if self.exported.job_id is None:
            return reader.read(cells)
        id = as_text(cells[self.exported.job_id]).strip()
        self.notes.job_id = int(id) if id.isascii() and id.isdecimal() and len(id) < 19 else None
        found, unmended = reader.read(cells), self._unmended(cells)
        return unmended | found if isinstance(found, dict) else unmended or found

    def _unmended(self, cells: list[Any]) -> Faults:
        """The faults of a skipped row that its export would hide."""
        faults = {}
        if any(as_text(cells[at]).strip() for at in self.exported.extra):
            faults[""] = f"it has too many cells. Move what is under {EXTRA} to its columns."
        if self.exported.doubts is None or not cells[self.exported.doubts]:
            return faults
        doubts = literals.carried(cells[self.exported.doubts]) or {}
        now = dict(zip(self.table.columns, map(as_text, cells), strict=False))
        unchanged = {name: now[name] for name, text in doubts.items() if now.get(name) == text}
        fix = f"Mend it as the error says, or empty {DOUBTS} if it is right."
        for name, text in unchanged.items():
            if text:
                self.notes.doubts[name] = text
                faults[name] = f"{quote(text)} is still as it was when the row was skipped. {fix}"
            elif unchanged == doubts:  # Empty doubts are the cells that a short row lacked.
                self.notes.doubts[name] = text
                faults[""] = f"it was skipped for too few cells, and has gained none. {fix}"
        return faults

    def _meet(self, name: str) -> "TypeReader | str":
        if len(self.types) >= MOST_TYPES:
            raise InvalidInput(
                f"The file's type column has more than {MOST_TYPES} different names."
            )
        try:
            self.types[name] = self._type_reader(self._spec(name), name)
        except AmbiguousColumns:
            raise
        except InvalidInput as error:
            self.types[name] = str(error)
        return self.types[name]

    def _spec(self, name: str) -> TypeSpec:
        if self._chosen is None:
            if not name:
                raise InvalidInput("it is empty. Name the job's type.")
            return catalog.find(name, self.user)
        if name not in ("", self._chosen.name, *self._chosen.aliases):
            raise InvalidInput(
                f"it says {quote(name)}, but {self._chosen.name} was chosen. "
                "Choose no type, or put # before the column's name to leave it out."
            )
        return self._chosen

    def _type_reader(self, spec: TypeSpec, name: str) -> "TypeReader":
        def holding_data(free: set[int]) -> set[int]:
            data = self._lookalikes.holding_data(name, free)
            for at in data:
                self.cells.remarks[at, "has no valid value for that option, so it is data."] = None
            return data

        taken = {self.type_at, *self.exported.all}
        return TypeReader(spec, columns.assign(self.table.columns, spec, taken, holding_data), self)


class TypeReader:
    """Reads the rows of one job type."""

    def __init__(self, spec: TypeSpec, roles: columns.Roles, reader: RowReader) -> None:
        self.spec, self.roles, self._reader = spec, roles, reader
        self._names, self._notes, self._user = reader.table.columns, reader.notes, reader.user
        self._preparation = Preparation(reader.user)
        self._file_refusal = lru_cache(1_024)(self._check_file)
        # In the type's order, so that the order of the columns changes no job.
        order = dict.fromkeys([*columns.argument_names(spec), *roles.arguments])
        self._arguments = [
            (name, at, self._argument(name, at))
            for name in order
            if (at := roles.arguments.get(name)) is not None
        ]
        self._unambiguous = literals.unambiguous_arguments(spec)
        self._options = [
            (name, at, self._permitted(name, reader.cells.option(name, at)))
            for name, at in roles.options.items()
        ]
        self._times = {name: at for name, at in roles.options.items() if name in TIME_OPTIONS}

    def read(self, cells: list[Any]) -> RowJob | Faults:
        faults: Faults = {}
        values = self._convert(self._arguments, cells, faults)
        given = self._convert(self._options, cells, faults)
        try:
            if (at := self._reader.exported.literals) is not None and cells[at] != "":
                values = self._with_literals(values, cells, cells[at], faults)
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
        options = Options(**given) if given else _NO_OPTIONS
        if self._times:
            self._question_times(options, cells)
        return RowJob(self.spec.name, Raw(encoded), options)

    def _argument(self, name: str, at: int) -> Converter:
        reader, root = self._reader, self.spec.schema
        schema = root.get("properties", {}).get(name, {})
        convert = reader.cells.argument(self.spec, name, at)
        if uses_format(schema, root, "file"):
            files = FileCells(reader.documents, self._user, self._notes)
            convert = files.converter(schema, root, convert)
        if not uses_format(schema, root, "date-time"):
            return convert
        zone = access.zone_of(self._user)
        return lambda cell: with_zone(convert(cell), schema, root, zone)

    def _question_times(self, options: Options, cells: list[Any]) -> None:
        # In JSON a number is plainly meant as seconds.
        is_typed = not self._reader.table.is_json
        typed = {name: as_text(cells[at]) for name, at in self._times.items() if is_typed}
        for name, doubt in self._reader.time_doubts.about(options, typed).items():
            self._notes.warnings[self._names[self._times[name]]] = doubt

    def _with_literals(
        self, values: dict[str, Any], cells: list[Any], carried: Any, faults: Faults
    ) -> dict[str, Any]:
        """A cell that has been changed since the export wins."""
        if (kept := literals.carried(carried)) is None:
            raise InvalidInput(f"its {LITERALS} is not as exported. Empty that cell.")
        given = {}
        for name, at, _ in self._arguments:
            value, text = values.get(name, UNSET), as_text(cells[at])
            # A skipped row's literals go by its columns' names.
            if (literal := kept.get(name, kept.get(self._names[at], UNSET))) is not UNSET:
                is_blank = not text.strip() and not (literal or "").strip()
                if is_blank or (text == literal and name not in self._unambiguous):
                    value = literal
                    faults.pop(self._names[at], None)
            if value is not UNSET:
                given[name] = value
        return given

    def _check_files(self, values: dict[str, Any]) -> None:
        problems = {
            name: refusal
            for name, value in values.items()
            for file in references.find(value)
            if file["$file"] not in self._reader.documents.by_id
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
                if isinstance(error, Doubtful):
                    self._notes.doubts[self._names[at]] = as_text(cells[at])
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
