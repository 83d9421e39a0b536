"""Choosing a job type, and submitting one job from a form."""

import hashlib
import secrets
from dataclasses import dataclass

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe
from msgspec import structs

from shunter.errors import Forbidden, InvalidInput, NotFound
from shunter.parsing.wording import quote
from shunter.protocol.spec import Options, Submission
from shunter_jobs.models import JobType, Leader
from shunter_jobs.queries import access, catalog, records
from shunter_jobs.services import submission
from shunter_jobs.services.uploads.documents import file_arguments
from shunter_jobs.web import long_requests
from shunter_jobs.web.pages.argument_form import ArgumentForm
from shunter_jobs.web.pages.decorators import page
from shunter_jobs.web.pages.option_form import OptionForm
from shunter_scheduler.estimates import Declared

SAME_VISIT = 2.0  # seconds that a submission waits for its result; the job's page then goes on


@dataclass(frozen=True)
class Expected:
    """For a job of the usual size. `None` is what is neither declared nor learned."""

    seconds: float | None
    memory: int | None
    samples: int = 0


@page
@require_safe
def types(request: HttpRequest) -> HttpResponse:
    found = access.types_of(request.user).filter(is_alias=False)
    cards = [(each, each.spec.doc.partition("\n\n")[0]) for each in found]
    return render(request, "shunter/submit/types.html", {"cards": cards})


@page
def submit(request: HttpRequest, name: str) -> HttpResponse:
    job_type = _find(name, request.user)
    spec = job_type.spec
    data = request.POST if request.method == "POST" else None
    like = request.GET.get("like")
    earlier = records.load_job(like, request.user) if like else None
    arguments = ArgumentForm(spec, request, earlier.args if earlier else None)
    options = OptionForm(request.user, spec.defaults, data, earlier)
    if arguments.is_valid() and options.is_valid():
        encoded = msgspec.Raw(msgspec.json.encode(arguments.arguments))
        keyed = _with_key(options.options, request, encoded)
        try:
            id = submission.submit(
                Submission(type=spec.name, arguments=[encoded], options=keyed), request.user
            )
        except (Forbidden, InvalidInput) as error:
            arguments.add_error(None, str(error))
        else:
            return _await_result(request, id, keyed)
    summary, _, about = spec.doc.partition("\n\n")
    context = {
        "type": job_type,
        "summary": summary,
        "about": about,
        "arguments": arguments,
        "options": options,
        "expected": _expected(job_type),
        "takes_files": bool(file_arguments(spec)),
        "visit": secrets.token_hex(16),
    }
    return render(request, "shunter/submit/form.html", context)


def _find(name: str, user: access.User) -> JobType:
    if name.isprintable() and (
        found := access.types_of(user).defer(None).filter(name=name).first()
    ):
        return found
    raise NotFound(f"There is no job type {quote(name)} that you may submit.")


def _with_key(options: Options, request: HttpRequest, arguments: msgspec.Raw) -> Options:
    """The same form sent twice is one job. Edited or opened anew, it is another."""
    if "visit" not in request.POST:
        return options
    said = [request.POST["visit"], request.path, arguments, options]
    sent = hashlib.sha256(msgspec.json.encode(said)).hexdigest()
    return structs.replace(options, idempotency_key=f"form:{sent[:32]}")


def _await_result(request: HttpRequest, id: int, options: Options) -> HttpResponse:
    if options.start_at is None and Leader.current():
        long_requests.job_end.wait(id, SAME_VISIT)
    return redirect("shunter:job", id)


def _expected(job_type: JobType) -> Expected:
    name, defaults = job_type.name, job_type.spec.defaults
    estimator = catalog.estimator([job_type])
    summary = estimator.summary(name)
    if not summary.samples:
        return Expected(defaults.estimate, defaults.memory)
    declared = Declared(defaults.estimate, defaults.memory, defaults.cpus)
    estimate = estimator.estimate(name, summary.typical_size, declared)
    memory = estimate.memory if summary.memory_used else defaults.memory
    return Expected(estimate.seconds, memory, summary.samples)
