"""From a cell that names files to their references."""

from collections.abc import Callable
from typing import Any

from shunter.parsing import typed_text
from shunter.parsing.formatted_values import with_files
from shunter.parsing.typed_text import Schema
from shunter.protocol import references
from shunter.protocol.references import Reference
from shunter_jobs.queries import access
from shunter_jobs.services.uploads.documents import Documents
from shunter_jobs.services.uploads.table import RowNotes, Special, as_text


class FileCells:
    def __init__(self, documents: Documents, user: access.User, row: RowNotes) -> None:
        self._documents, self._user, self._row = documents, user, row

    def converter(
        self, schema: object, root: Schema, otherwise: Callable[[Any], Any]
    ) -> Callable[[Any], Any]:
        """`otherwise` reads empty cells and JSON, in which text may stand for a file too."""
        takes_one = typed_text.takes_file(schema, root)
        takes_many = typed_text.takes_files(schema, root)

        def convert(cell: Any) -> Any:
            is_shown = type(cell) is int or (type(cell) is Special and cell.kind != "given")
            text = as_text(cell) if is_shown else cell
            if (takes_one or takes_many) and type(text) is str and text.strip():
                if self._is_name(text):
                    return self._reference(text) if takes_one else [self._reference(text)]
                if not text.lstrip().startswith(("[", "{")):
                    if takes_one:
                        return self._reference(text)
                    return [self._reference(each) for each in text.split(",") if each.strip()]
            return with_files(otherwise(cell), schema, root, self._reference)

        return convert

    def _is_name(self, text: str) -> bool:
        return bool(self._documents.named(text) or self._from_exported_job(text))

    def _reference(self, text: str) -> Reference:
        if not self._documents.named(text) and (earlier := self._from_exported_job(text)):
            self._row.document = self._row.document or text.strip()
            return earlier
        document = self._documents.find(text)
        self._row.document = self._row.document or document.path
        return self._documents.reference(document)

    def _from_exported_job(self, text: str) -> Reference | None:
        """An export needs no files sent with it, for as long as its jobs are kept."""
        if self._row.job_id is None:
            return None
        jobs = access.jobs_of(self._user).filter(id=self._row.job_id)
        name = references.safe_name(text.strip()).casefold()
        found = {
            each["$file"]: each
            for each in references.find(jobs.values_list("args", flat=True).first())
            if each["name"].casefold() == name
        }
        return next(iter(found.values())) if len(found) == 1 else None
