"""A limit on guessing passwords that is the same behind a proxy and locks out no known browser.

Tries are counted by user name, never by address: behind a proxy everyone shares one address, and
a forwarded one can be forged. A browser that has signed in to an account has a count of its own.
"""

import math
import secrets
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import salted_hmac

from shunter_jobs.models import Throttle
from shunter_jobs.store import sql

TRIES = 10
PERIOD = timedelta(minutes=15)
REMEMBERED = timedelta(days=365)


def spend(key: str, most: int = TRIES) -> float:
    """Count a try before it is judged, so that parallel ones count too. Gives seconds to wait."""
    Throttle.objects.filter(ends_at__lt=Now()).delete()
    [(tries, left)] = sql.run(
        """
        INSERT INTO shunter_throttle AS throttle (key, tries, ends_at)
        VALUES (%(key)s, 1, statement_timestamp() + %(period)s)
        ON CONFLICT (key) DO UPDATE SET tries = throttle.tries + 1
        RETURNING tries, ends_at - statement_timestamp()
        """,
        key=_digest(key),
        period=PERIOD,
    )
    return max(left.total_seconds(), 1) if tries > most else 0


def guard(key: str) -> None:
    if seconds := spend(key):
        raise ValidationError(
            f"Too many wrong passwords. Try again in {math.ceil(seconds / 60)} min, "
            "or reset your password.",
            code="throttled",
        )


def forgive(key: str) -> None:
    Throttle.objects.filter(key=_digest(key)).delete()


def login_key(request: HttpRequest, username: str) -> str:
    browser = request.get_signed_cookie(
        _cookie(username), default="", salt=username, max_age=REMEMBERED
    )
    return f"login:{browser}:{username.casefold()}"


def remember_browser(request: HttpRequest, response: HttpResponse, username: str) -> None:
    response.set_signed_cookie(
        _cookie(username),
        secrets.token_hex(8),
        salt=username,
        max_age=REMEMBERED,
        secure=request.is_secure(),
        httponly=True,
        samesite="Lax",
    )


def _cookie(username: str) -> str:
    return f"shunter_browser_{_digest(username)[:8]}"


def _digest(text: str) -> str:
    return salted_hmac("shunter.throttle", text, algorithm="sha256").hexdigest()
