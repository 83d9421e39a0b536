"""The pages: choose a file, see how it was read, and submit it."""

from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import FileResponse, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from shunter.errors import Conflict, Forbidden, InvalidInput, NotFound
from shunter.limits import MIB, UPLOAD_BYTES
from shunter.parsing.units import format_bytes, format_duration
from shunter.parsing.wording import shorten
from shunter_jobs.maintenance import abandoned_uploads
from shunter_jobs.models import Upload
from shunter_jobs.queries import catalog, records
from shunter_jobs.services.uploads import accepting, blank, checking, export
from shunter_jobs.services.uploads.checking import Checked, Choices
from shunter_jobs.services.uploads.encodings import ENCODINGS
from shunter_jobs.services.uploads.report import UploadReport
from shunter_jobs.services.uploads.table import as_text
from shunter_jobs.services.uploads.workbook import SheetNeeded
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.upload_forms import ChoicesForm, UploadForm, type_names

MOST_KEPT = 10  # files of one user

_shows_a_form = require_http_methods(["GET", "HEAD", "POST"])


@transaction.non_atomic_requests
@csrf_exempt  # `page` checks the token, which means reading the whole body.
def upload(request: HttpRequest) -> HttpResponseBase:
    length = request.headers.get("Content-Length", "")
    if length.isdecimal() and int(length) > UPLOAD_BYTES + MIB:
        messages.error(request, checking.TOO_LARGE)
        return redirect("shunter:upload")
    return _upload(request)


@page
@_shows_a_form
def _upload(request: HttpRequest) -> HttpResponse:
    types = type_names(request.user)
    if request.method != "POST":
        only = types[0] if len(types) == 1 else ""
        form = UploadForm(types, initial={"type": request.GET.get("type", only)})
    elif (form := UploadForm(types, request.POST, request.FILES)).is_valid():
        file = form.cleaned_data["file"]
        kept = Upload.objects.create(
            owner_id=request.user.pk, name=checking.tidy_name(file.name), file=file
        )
        abandoned_uploads.discard(_uploads_of(request).order_by("-created_at")[MOST_KEPT:])
        query = urlencode({"type": form.cleaned_data["type"]})
        return redirect(f"{reverse('shunter:upload-preview', args=[kept.pk])}?{query}")
    context = {"form": form, "types": types}
    return render(
        request, "shunter/uploads/upload.html", context, status=400 if form.errors else 200
    )


@page
@_shows_a_form
def preview(request: HttpRequest, id: UUID) -> HttpResponse:
    kept = _uploads_of(request).filter(id=id).first()
    if kept is None or kept.batch_id:
        return _already_submitted(request, id)
    choices = Choices(*(request.GET.get(name, "") for name in ("type", "sheet", "encoding")))
    context: dict[str, Any] = {"upload": kept}
    sheets: list[str] = []
    is_text = True
    try:
        with (
            kept.file.open("rb") as file,
            checking.check(file, kept.name, request.user, choices, file.size) as checked,
        ):
            context |= _shown(checked.report)
            sheets, is_text = checked.report.sheets, bool(checked.report.encoding)
            if request.method == "POST":
                return _accept(request, kept, checked)
            accepting.look_ahead(checked, request.user)
    except FileNotFoundError:  # The first of two clicks has just submitted and removed it.
        return _already_submitted(request, id)
    except (InvalidInput, Forbidden, Conflict) as error:
        context["refusal"] = str(error)
        if isinstance(error, SheetNeeded):
            sheets, is_text = error.sheets, False
    context["form"] = ChoicesForm(type_names(request.user), sheets, is_text, asdict(choices))
    status = 400 if request.method == "POST" else 200
    return render(request, "shunter/uploads/preview.html", context, status=status)


@page
@require_safe
def template(request: HttpRequest) -> FileResponse:
    spec = catalog.find(request.GET.get("type", ""), request.user)
    return blank.template(spec, request.GET.get("format", "csv"))


@page
@require_safe
def export_batch(request: HttpRequest, id: int, format: str) -> FileResponse:
    return export.export(records.one_batch(id, request.user), format)


def _uploads_of(request: HttpRequest) -> QuerySet[Upload]:
    return Upload.objects.filter(owner_id=request.user.pk)


def _already_submitted(request: HttpRequest, id: UUID) -> HttpResponse:
    if done := _uploads_of(request).filter(id=id, batch__isnull=False).first():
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
    elif checked.report.bad_rows:
        messages.warning(request, "Rows with problems were skipped. The export lists them.")
    return redirect("shunter:batch", batch.pk)


def _shown(report: UploadReport) -> dict[str, Any]:
    arguments = list({name: None for sample in report.samples for name in sample.args})
    options = list({name: None for sample in report.samples for name in sample.options})
    samples = [
        (
            sample,
            [shorten(as_text(sample.args.get(name)), 80) for name in arguments]
            + [shorten(_option_text(name, sample.options.get(name)), 80) for name in options],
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


def _option_text(name: str, value: object) -> str:
    if isinstance(value, int) and name == "memory":
        return format_bytes(value)
    if isinstance(value, float) and name not in ("cpus", "size"):
        return format_duration(value)
    return as_text(value)
