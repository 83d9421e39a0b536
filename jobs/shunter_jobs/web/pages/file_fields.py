"""File fields for the form of a job type."""

from typing import Any

import msgspec
from django import forms
from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.utils.html import format_html
from django.utils.safestring import SafeString

from shunter import limits
from shunter.parsing import typed_text
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import shorten
from shunter.protocol import references
from shunter.protocol.references import Reference
from shunter_jobs.queries import access
from shunter_jobs.services.files import storage

_LIMIT = format_bytes(limits.FILE_BYTES)


class SizeGuard(FileUploadHandler):
    """Refuses a form by its length, before Django writes any of it to disk."""

    def handle_raw_input(
        self, input_data: Any, META: Any, content_length: int, *_: Any, **__: Any
    ) -> None:
        if content_length > limits.FILE_BYTES + limits.ARGUMENTS_BYTES:
            raise RequestDataTooBig(f"A form's files may take {_LIMIT} in all.")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None


class _KeptFileInput(forms.FileInput):
    """A browser cannot refill a file input. A ticked box under it carries the stored files."""

    kept: list[Reference] = []

    def use_required_attribute(self, initial: Any) -> bool:
        return not self.kept

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[Any]:
        if chosen := files.getlist(name):
            return list(chosen)
        try:
            return list(references.find(msgspec.json.decode(data.get(f"{name}-kept", "[]"))))
        except (msgspec.DecodeError, RecursionError):
            return []

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        control = super().render(name, value, attrs, renderer)
        if not self.kept:
            return control
        return format_html(
            '{}<label class="help"><input type="checkbox" name="{}-kept" value="{}" checked> '
            "Keep {}, unless you choose another</label>",
            control,
            name,
            msgspec.json.encode(self.kept).decode(),
            shorten(", ".join(file["name"] for file in self.kept), 200),
        )


class KeptFileField(forms.Field):
    """For a file or a list of files. What was chosen outlasts an error elsewhere in the form."""

    widget: _KeptFileInput

    def __init__(self, *, several: bool) -> None:
        super().__init__(widget=_KeptFileInput())
        self._several = several
        self.widget.attrs["multiple"] = several

    def to_python(self, value: Any) -> Any:
        return value or None

    def keep(self, argument: Any) -> None:
        self.widget.kept = list(references.find(argument))

    def store(self, files: list[Any], user: access.User) -> Reference | list[Reference]:
        """Store what the field gave, and return the argument."""
        stored = [each if references.is_reference(each) else _store(each, user) for each in files]
        self.keep(stored)
        return stored if self._several else stored[-1]


def file_field(schema: object, root: typed_text.Schema) -> KeptFileField | None:
    """A field if the argument takes a file or a list of files, and nothing else."""
    several = typed_text.takes_files(schema, root)
    return (
        KeptFileField(several=several) if several or typed_text.takes_file(schema, root) else None
    )


def _store(file: "UploadedFile[Any]", user: access.User) -> Reference:
    name, size = file.name or "", file.size or 0
    storage.check_room(user, name, size)
    return storage.store(file, size, name, user.pk).reference
