"""The page that shows how an upload was read, and submits it."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from shunter.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from shunter.parsing.wording import shorten
from shunter.protocol import references
from shunter_jobs.models import Upload
from shunter_jobs.queries import catalog
from shunter_jobs.services.uploads import accepting, checking, columns, previews
from shunter_jobs.services.uploads.checking import Checked, Unusable
from shunter_jobs.services.uploads.columns import MissingColumns
from shunter_jobs.services.uploads.contents import Choices
from shunter_jobs.services.uploads.documents import file_arguments
from shunter_jobs.services.uploads.encodings import ENCODINGS
from shunter_jobs.services.uploads.report import UploadReport
from shunter_jobs.services.uploads.table import DOCUMENTS, as_text
from shunter_jobs.web.pages.argument_form import ArgumentForm
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.option_form import OptionForm, option_text
from shunter_jobs.web.pages.upload_forms import ChoicesForm


class _DocumentForms:
    """The type's own form, for what each document's job takes besides the document."""

    def __init__(self, request: HttpRequest, type_name: str) -> None:
        spec = catalog.find(type_name, request.user)
        self.arguments = ArgumentForm(spec, request, without=file_arguments(spec)[0])
        data = request.POST if request.method == "POST" else None
        self.options = OptionForm(request.user, spec.defaults, data, for_batch=True)

    def is_valid(self) -> bool:
        return all([self.arguments.is_valid(), self.options.is_valid()])

    def added_to(self, choices: Choices) -> Choices:
        return replace(choices, arguments=self.arguments.arguments, options=self.options.typed())


@page
@require_http_methods(["GET", "HEAD", "POST"])
def preview(request: HttpRequest, id: UUID) -> HttpResponse:
    kept = previews.of(request.user).filter(id=id).first()
    if kept is None or kept.batch_id:
        return _already_submitted(request, id)
    query = request.GET
    named: dict[str, Any] = {
        name: query.get(name, "") for name in ("type", "sheet", "encoding", "table")
    }
    choices = Choices(**named, columns=columns.parse_roles(query.getlist("column")))
    report, refusal, forms = UploadReport(), "", None
    try:
        with previews.opened(kept) as file:
            if "documents" in request.POST:
                forms = _DocumentForms(request, choices.type)
            is_ready = request.method == "POST" and (forms is None or forms.is_valid())
            complete = forms.added_to(choices) if forms and is_ready else choices
            with checking.check(file, kept.name, request.user, complete) as checked:
                report = checked.report
                if forms or not is_ready:
                    accepting.preview(checked, request.user, again="again" in request.POST)
                # The form may have made it a repeat, which the page has not yet said.
                if is_ready and not (forms and report.repeated):
                    return _accept(request, kept, checked)
    except NotFound:  # The first of two clicks has just submitted and removed it.
        return _already_submitted(request, id)
    except (InvalidInput, Forbidden, Conflict, Unavailable) as error:
        report = error.report if isinstance(error, Unusable) else report
        is_for_the_form = report.format == DOCUMENTS and isinstance(error.__cause__, MissingColumns)
        refusal = "" if is_for_the_form else str(error)
    if report.format == DOCUMENTS:
        forms = forms or _DocumentForms(request, choices.type)
    context = _shown(report) | {
        "upload": kept,
        "refusal": refusal,
        "documents": forms,
        "form": ChoicesForm(request.user, choices, report),
    }
    status = 400 if request.method == "POST" else 200
    return render(request, "shunter/uploads/preview.html", context, status=status)


def _already_submitted(request: HttpRequest, id: UUID) -> HttpResponse:
    if done := previews.of(request.user).filter(id=id, batch__isnull=False).first():
        return redirect("shunter:batch", done.batch_id)
    raise NotFound("This file is no longer kept. Upload it again.")


def _accept(request: HttpRequest, kept: Upload, checked: Checked) -> HttpResponse:
    again = kept.pk.hex if "again" in request.POST else ""
    skip_bad = "skip_bad" in request.POST
    batch = accepting.accept(checked, request.user, skip_bad=skip_bad, again=again, notify=True)
    Upload.objects.filter(pk=kept.pk).update(batch=batch)
    kept.file.delete(save=False)
    if checked.report.repeated:
        messages.info(request, "These jobs were already submitted, and were not doubled.")
    return redirect("shunter:batch", batch.pk)


def _shown(report: UploadReport) -> dict[str, Any]:
    arguments = list({name: None for sample in report.samples for name in sample.args})
    options = list({name: None for sample in report.samples for name in sample.options})
    samples = [
        (
            sample,
            [shorten(_argument_text(sample.args.get(name)), 80) for name in arguments]
            + [shorten(option_text(name, sample.options.get(name)), 80) for name in options],
        )
        for sample in report.samples
    ]
    return {
        "report": report,
        "most_problems": checking.MOST_PROBLEMS,
        "encoding": ENCODINGS.get(report.encoding, report.encoding),
        "headings": [*arguments, *options],
        "samples": samples,
        "types": list(report.types.items()),
    }


def _argument_text(value: object) -> str:
    return ", ".join(file["name"] for file in references.find(value)) or as_text(value)
