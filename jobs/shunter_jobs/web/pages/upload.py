"""The page on which files are chosen and sent, and the downloads of templates and exports."""

from urllib.parse import urlencode

from django.contrib import messages
from django.db import transaction
from django.http import FileResponse, HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from shunter.errors import InvalidInput, Unavailable
from shunter_jobs.queries import access, catalog, records
from shunter_jobs.services.uploads import blank, checking, previews
from shunter_jobs.services.uploads.bundle import Bundle, most_bytes
from shunter_jobs.web import upload_requests
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.downloads import batch_download
from shunter_jobs.web.pages.upload_forms import UploadForm


@transaction.non_atomic_requests
@csrf_exempt  # `page` checks the token, once the body has been read here.
def upload(request: HttpRequest) -> HttpResponseBase:
    with Bundle() as bundle:
        if request.method == "POST" and upload_requests.is_form(request):
            try:
                request.POST = _receive(request, bundle)  # type: ignore[assignment]
            except (InvalidInput, Unavailable) as error:
                return _refuse(request, str(error))
        return _upload(request, bundle=bundle)


@page
@require_http_methods(["GET", "HEAD", "POST"])
def _upload(request: HttpRequest, bundle: Bundle) -> HttpResponse:
    if request.method != "POST":
        form = UploadForm(request.user, request.GET.get("type"))
        return render(request, "shunter/uploads/upload.html", {"form": form})
    try:
        file, name = bundle.finish()
        kept = previews.keep(file, checking.tidy_name(name), request.user)
    except (InvalidInput, Unavailable) as error:
        return _refuse(request, str(error))
    query = urlencode({"type": request.POST.get("type", "")})
    address = f"{reverse('shunter:upload-preview', args=[kept.pk])}?{query}"
    if _is_from_script(request):  # It would follow a redirect, and so check the files twice.
        return HttpResponse(status=201, headers={"Location": address})
    return redirect(address)


@page
@require_safe
def template(request: HttpRequest) -> FileResponse:
    spec = catalog.find(request.GET.get("type", ""), request.user)
    return blank.template(spec, request.GET.get("format", "csv"))


@page
@require_safe
def export_batch(request: HttpRequest, id: int, format: str) -> HttpResponseBase:
    return batch_download(records.one_batch(id, request.user), format)


def _receive(request: HttpRequest, bundle: Bundle) -> QueryDict:
    if not request.user.is_authenticated:
        raise InvalidInput("You have been signed out. Sign in, and choose the files again.")
    limit = most_bytes(each.spec for each in access.types_of(request.user))
    if upload_requests.is_form_over(request, limit):
        raise InvalidInput(upload_requests.too_large(limit))
    return upload_requests.read_form(request, bundle)


def _refuse(request: HttpRequest, message: str) -> HttpResponse:
    if _is_from_script(request):
        return HttpResponse(message, "text/plain; charset=utf-8", 400)
    messages.error(request, message)
    return redirect("shunter:upload")


def _is_from_script(request: HttpRequest) -> bool:
    return "X-Requested-With" in request.headers
