"""The signature that comes with a grant, and opens its jobs' files for as long as it is held."""

from functools import cache

from django.core.signing import BadSignature, Signer

from shunter.errors import Forbidden
from shunter_jobs.models import Grant, Job


@cache
def _signer() -> Signer:
    return Signer(salt="shunter.files")


def sign(grant: int) -> str:
    return _signer().sign(str(grant))


def running_job(signature: str, job: int) -> Job:
    try:
        grant = int(_signer().unsign(signature))
    except BadSignature:
        raise Forbidden(
            "The site does not accept this signature. Check that the worker's SHUNTER_URL names "
            "the right site, and that the site and the dispatcher have the same secret key."
        ) from None
    if not Grant.objects.filter(id=grant, job_ids__contains=[job]).exists():
        raise Forbidden(f"This signature is not that of a running attempt of job {job}.")
    return Job.objects.only("owner").get(id=job)
