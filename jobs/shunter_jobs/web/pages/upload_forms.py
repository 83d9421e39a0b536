"""The forms of the upload pages. They are only shown: the upload's own check judges the answers."""

from collections.abc import Iterable

from django import forms

from shunter import limits
from shunter.protocol.options import OPTION_NAMES
from shunter_jobs.queries import access
from shunter_jobs.services.uploads import archive, columns
from shunter_jobs.services.uploads.bundle import most_bytes
from shunter_jobs.services.uploads.contents import NO_TABLE, TOO_LARGE, Choices
from shunter_jobs.services.uploads.documents import file_arguments
from shunter_jobs.services.uploads.encodings import ENCODINGS
from shunter_jobs.services.uploads.report import Column, UploadReport
from shunter_jobs.services.uploads.table import key

MOST_COLUMNS_OFFERED = 60

_USUAL_OPTIONS = ("priority", "deadline", "start_at")


class _TypeForm(forms.Form):
    def __init__(self, user: access.User, type_name: str | None) -> None:
        super().__init__()
        self.specs = {each.name: each.spec for each in access.types_of(user).filter(is_alias=False)}
        if type_name is None and len(self.specs) == 1:
            [type_name] = self.specs
        self.initial["type"] = type_name or ""
        choices = [("", "As the file's “type” column says"), *_pairs(self.specs)]
        self.fields["type"] = forms.ChoiceField(label="Job type", choices=choices, required=False)


class UploadForm(_TypeForm):
    def for_script(self) -> dict[str, object]:
        """A browser whose upload is cut off shows a network error, and not the site's answer."""
        most = most_bytes(self.specs.values())
        return {
            "fileTypes": [name for name, spec in self.specs.items() if file_arguments(spec)],
            "mostBytes": most,
            "tooLarge": TOO_LARGE if most == limits.UPLOAD_BYTES else archive.TOO_LARGE,
            "mostFiles": limits.DOCUMENTS,
            "tooMany": archive.TOO_MANY,
        }


class ChoicesForm(_TypeForm):
    """How to read an upload. It offers only what applies to this one."""

    def __init__(self, user: access.User, chosen: Choices, report: UploadReport) -> None:
        super().__init__(user, chosen.type)
        self.initial.update(table=chosen.table, sheet=chosen.sheet, encoding=chosen.encoding)
        spec = self.specs.get(chosen.type)
        if report.tables and (report.documents or (spec and file_arguments(spec))):
            none = (NO_TABLE, "None: each file is a job")
            self._offer("table", "As the files show", [none, *_pairs(report.tables)])
        if len(report.sheets) > 1:
            self._offer("sheet", "The one with the jobs", _pairs(report.sheets))
        if report.table and not report.sheets:
            others = [each for each in ENCODINGS.items() if "utf" not in each[0]]
            self._offer("encoding", "As the file shows", others)
        arguments = columns.argument_names(spec) if spec else []
        own = [each for each in report.columns if report.table and each.role != "earlier outcome"]
        own.sort(key=lambda each: each.role != "ambiguous" and each.name not in chosen.columns)
        self.roles = [
            (each, _roles_for(each, arguments), chosen.columns.get(each.name, ""))
            for each in own[:MOST_COLUMNS_OFFERED]
        ]
        self.has_roles = bool(chosen.columns)
        self.is_ambiguous = any(each.role == "ambiguous" for each in own)

    def _offer(self, name: str, otherwise: str, choices: list[tuple[str, str]]) -> None:
        self.fields[name] = forms.ChoiceField(choices=[("", otherwise), *choices], required=False)


def _roles_for(column: Column, arguments: list[str]) -> list[tuple[str, str]]:
    """Each name that it could be read as, with a label."""
    own = [key(column.name)] if key(column.name) in OPTION_NAMES else []
    return [
        (f"#{column.name}", "My own data"),
        *((f"job.{name}", f"Option {name}") for name in dict.fromkeys([*own, *_USUAL_OPTIONS])),
        *((name, f"Argument {name}") for name in arguments),
        ("job.type", "Job type"),
    ]


def _pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, name) for name in names]
