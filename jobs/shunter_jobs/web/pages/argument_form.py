"""A form for a job type's arguments, built from their JSON Schema.

Each field gathers text, which is then read exactly as on the command line and in uploaded files.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from django import forms
from django.http import HttpRequest
from django.utils.html import escape
from django.utils.text import capfirst

from shunter.errors import ShunterError
from shunter.parsing import typed_text
from shunter.parsing.formatted_values import with_zone
from shunter.protocol import schemas
from shunter.protocol.schemas import InvalidArguments
from shunter.protocol.spec import TypeSpec
from shunter_jobs.queries import access
from shunter_jobs.services.uploads.table import as_text
from shunter_jobs.web.pages.file_fields import KeptFileField, file_field
from shunter_jobs.web.pages.option_form import duration_text

Schema = dict[str, Any]

# By a schema's format, else by its type: the attributes of a one-line input, and a hint.
_INPUTS = {
    "date": ({"type": "date"}, ""),
    "date-time": ({}, "A date and time, like 2027-01-31 09:00."),
    "time": ({}, "A time of day, like 09:30."),
    "duration": ({}, "A duration, like 1h 30m."),
    "uuid": ({}, "A UUID."),
    "uri": ({"inputmode": "url"}, "An address, like https://example.com."),
    "decimal": ({}, "A number."),
    "number": ({}, "A number."),
    "integer": ({}, "A whole number."),
}
_BOX_HINTS = {"array": "Values between commas, or a JSON list.", "object": "A JSON object."}
_BOUNDS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "Above {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Below {}.",
    "maxLength": "At most {} characters.",
}


class ArgumentForm(forms.Form):
    prefix = "arg"
    arguments: dict[str, Any]

    def __init__(
        self,
        spec: TypeSpec,
        request: HttpRequest,
        like: Mapping[str, Any] | None = None,
        without: str = "",
    ) -> None:
        """It starts from the arguments `like`, and does not ask for the argument `without`."""
        self._spec, self._without = spec, without
        self._user = request.user
        known = spec.schema.get("properties", {})
        self._parameters = {name: _Parameter(spec, name) for name in known if name != without}
        takes_any = spec.schema.get("additionalProperties") is not False
        self._unlisted = {k: v for k, v in (like or {}).items() if takes_any and k not in known}
        sent = (request.POST, request.FILES) if request.method == "POST" else (None, None)
        super().__init__(*sent)
        self.fields.update({name: each.field() for name, each in self._parameters.items()})
        for name, field in self.fields.items():
            if isinstance(field, KeptFileField):
                field.initial = None
                field.keep(None if self.is_bound else (like or {}).get(name))
            elif like and name in like:
                field.initial = self._parameters[name].text_of(like[name])

    def clean(self) -> None:
        self.arguments = {}
        for name, value in list(self.cleaned_data.items()):
            try:
                self.arguments |= self._read(name, value)
            except InvalidArguments as error:
                self._add_problems(error)
            except ShunterError as error:
                self.add_error(name, str(error))
        self.arguments |= self._unlisted
        try:
            schemas.check_arguments(self._spec, self.arguments)
        except InvalidArguments as error:
            self._add_problems(error)

    def _read(self, name: str, value: Any) -> dict[str, Any]:
        """The argument, or nothing where the function's own default is to apply."""
        parameter = self._parameters[name]
        if isinstance(field := self.fields[name], KeptFileField) and value:
            return {name: field.store(value, self._user)}
        text = as_text(value).replace("\r\n", "\n")  # Browsers send every line break so.
        if not parameter.required and (value is None or text == parameter.default):
            return {}
        if parameter.nullable and not text:
            return {name: None}
        typed, root = schemas.from_text(self._spec, {name: text}), self._spec.schema
        return dict(with_zone(typed, root, root, access.zone_of(self._user)))

    def _add_problems(self, error: InvalidArguments) -> None:
        for name, problem in error.problems.items():
            if name not in self.errors and not (name and name == self._without):
                self.add_error(name if name in self.fields else None, problem)


class _Parameter:
    def __init__(self, spec: TypeSpec, name: str) -> None:
        schema = spec.schema["properties"][name]
        self._name = name
        self._file_field = file_field(schema, spec.schema)
        self._schema: Schema = schema if isinstance(schema, dict) else {}
        self._gives_size = name == spec.size_argument
        alternatives = typed_text.alternatives(schema, spec.schema)
        self._forms = [form for form in alternatives if form.get("type") != "null"] or [{}]
        self.nullable = any(form.get("type") == "null" for form in alternatives)
        self.required = name in spec.schema.get("required", ())
        self.default = self.text_of(self._schema.get("default"))

    def text_of(self, value: Any) -> str:
        if isinstance(value, str) and {form.get("format") for form in self._forms} == {"duration"}:
            with suppress(ValueError):  # Such as a negative one, which stays as JSON writes it.
                return duration_text(msgspec.convert(value, timedelta).total_seconds())
        return as_text(value)

    def field(self) -> forms.Field:
        field, hint = self._control()
        bounds = [
            words.format(self._forms[0][rule])
            for rule, words in _BOUNDS.items()
            if rule in self._forms[0]
        ]
        is_checkbox = isinstance(field, forms.BooleanField)
        field.required = self.required and not self.nullable and not is_checkbox
        optional = "" if field.required or is_checkbox or self.default else " (optional)"
        field.label = capfirst(self._name.replace("_", " ")) + optional
        field.initial = self.default
        help_text = " ".join([self._schema.get("description", ""), hint, *bounds]).strip()
        field.help_text = escape(help_text)  # Django's own templates take help as markup.
        return field

    def _control(self) -> tuple[forms.Field, str]:
        """A field for this kind of value, and a hint on how to fill it in."""
        if self._file_field:
            return self._file_field, ""
        kinds = {str(form.get("format") or form.get("type")) for form in self._forms}
        kind = "decimal" if "decimal" in kinds else kinds.pop() if len(kinds) == 1 else ""
        if kind == "boolean" and not self.nullable:
            return forms.BooleanField(widget=forms.CheckboxInput(check_test=_is_true)), ""
        if choices := self._choices():
            blank = [("", "")] if self.nullable or not self.default else []
            return forms.ChoiceField(choices=[*blank, *choices]), ""
        if kind in _INPUTS:
            attributes, hint = _INPUTS[kind]
            return forms.CharField(widget=forms.TextInput(attributes)), hint
        # Any text may have several lines, which a one-line input would silently join.
        box = forms.Textarea({"rows": 6 if self._gives_size else 1})
        return forms.CharField(widget=box, strip=False), _BOX_HINTS.get(kind, "")

    def _choices(self) -> list[tuple[str, str]]:
        choices = []
        for form in self._forms:
            if form.get("type") == "boolean":
                choices += [("true", "Yes"), ("false", "No")]
            elif values := form.get("enum") or ([form["const"]] if "const" in form else None):
                choices += [(as_text(value),) * 2 for value in values if value is not None]
            else:
                return []
        return choices


def _is_true(value: object) -> bool:
    return value in (True, "true")
