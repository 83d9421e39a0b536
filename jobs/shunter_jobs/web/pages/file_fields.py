"""File fields for the form of a job type."""

from typing import Any

from django import forms
from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler

from shunter import limits
from shunter.parsing import typed_text
from shunter.parsing.units import format_bytes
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


class _SeveralInput(forms.FileInput):
    allow_multiple_selected = True


class _SeveralField(forms.FileField):
    widget = _SeveralInput

    def clean(self, data: Any, initial: Any = None) -> Any:
        clean_one = super().clean
        return [clean_one(each) for each in data] if data else clean_one(None)


def field_for(schema: object, root: typed_text.Schema) -> forms.FileField | None:
    """A field if the argument takes a file or a list of files, and nothing else."""
    if typed_text.takes_file(schema, root):
        return forms.FileField(widget=forms.FileInput, allow_empty_file=True)
    if typed_text.takes_files(schema, root):
        return _SeveralField(allow_empty_file=True)
    return None


def stored(
    value: "UploadedFile[Any] | list[UploadedFile[Any]]", user: access.User
) -> Reference | list[Any]:
    """Store what such a field gave, and return the argument."""
    if isinstance(value, list):
        return [stored(each, user) for each in value]
    name, size = value.name or "", value.size or 0
    storage.check_room(user, name, size)
    return storage.store(value, size, name, user.pk).reference
