from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from shunter.limits import UPLOAD_BYTES
from shunter.parsing.units import format_bytes
from shunter_jobs.queries import access
from shunter_jobs.services.uploads.checking import TOO_LARGE
from shunter_jobs.services.uploads.encodings import ENCODINGS


def type_names(user: access.User) -> list[str]:
    return list(access.types_of(user).filter(is_alias=False).values_list("name", flat=True))


def _type_field(names: list[str]) -> forms.ChoiceField:
    choices = [("", "As the file's “type” column says"), *_pairs(names)]
    return forms.ChoiceField(label="Job type", choices=choices, required=False)


def _pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, name) for name in names]


class UploadForm(forms.Form):
    def __init__(self, types: list[str], *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.fields["type"] = _type_field(types)
        self.fields["file"] = forms.FileField(
            help_text=f"CSV, TSV, xlsx, JSON or JSON Lines, up to {format_bytes(UPLOAD_BYTES)}.",
            widget=forms.FileInput(
                {
                    "accept": ".csv,.tsv,.txt,.xlsx,.json,.jsonl,.ndjson",
                    "data-most-bytes": UPLOAD_BYTES,
                    "data-too-large": TOO_LARGE,
                }
            ),
        )

    def clean_file(self) -> "UploadedFile[Any]":
        file: UploadedFile[Any] = self.cleaned_data["file"]
        if (file.size or 0) > UPLOAD_BYTES:
            raise forms.ValidationError(TOO_LARGE)
        return file


class ChoicesForm(forms.Form):
    """How to read a file. It offers only what applies to this one."""

    def __init__(
        self, types: list[str], sheets: list[str], is_text: bool, initial: dict[str, str]
    ) -> None:
        super().__init__(initial=initial)
        self.fields["type"] = _type_field(types)
        if len(sheets) > 1:
            choices = [("", "The one with the jobs"), *_pairs(sheets)]
            self.fields["sheet"] = forms.ChoiceField(choices=choices, required=False)
        if is_text:
            choices = [
                ("", "As the file shows"),
                *(each for each in ENCODINGS.items() if "utf" not in each[0]),
            ]
            self.fields["encoding"] = forms.ChoiceField(choices=choices, required=False)
