"""A limit on guessing passwords, with which a guesser cannot easily lock others out."""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from ipaddress import IPv6Address, ip_address, ip_network

from django.core.exceptions import ValidationError
from django.db.models import F
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import salted_hmac

from shunter_jobs.models import Throttle
from shunter_jobs.store import sql

TRIES = 10  # at one name, from one address or one known browser
TRIES_AT_A_NAME = 50  # from all unknown browsers together
TRIES_FROM_AN_ADDRESS = 100  # at all names together
PERIOD = timedelta(minutes=15)
REMEMBERED = timedelta(days=365)


def spend(key: str, most: int) -> float:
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


@contextmanager
def guarding(limits: dict[str, int]) -> Iterator[None]:
    """Around the check of a password. A try that one limit refuses spares the later ones."""
    for key, most in limits.items():
        if seconds := spend(key, most):
            raise ValidationError(
                f"Too many wrong passwords. Try again in {math.ceil(seconds / 60)} min, "
                "or reset your password.",
                code="throttled",
            )
    yield
    for key in limits:  # The password was right.
        Throttle.objects.filter(key=_digest(key), tries__gt=0).update(tries=F("tries") - 1)


def login_limits(request: HttpRequest, username: str) -> dict[str, int]:
    """A browser that has signed in to the account has a count that nobody else can use up."""
    name, address = username.casefold(), _address(request)
    if browser := request.get_signed_cookie(
        _cookie(username), default="", salt=username, max_age=REMEMBERED
    ):
        return {f"browser {browser} {name}": TRIES}
    return {
        f"guess {address} {name}": TRIES,
        f"address {address}": TRIES_FROM_AN_ADDRESS,
        f"name {name}": TRIES_AT_A_NAME,
    }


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


def _address(request: HttpRequest) -> str:
    """A private peer may be a proxy, which adds its own peer to whatever the client claimed."""
    try:
        address = ip_address(request.META.get("REMOTE_ADDR") or "::1")  # none on a Unix socket
        if not address.is_global and (forwarded := request.headers.get("X-Forwarded-For")):
            address = ip_address(forwarded.rpartition(",")[2].strip())
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):  # One subscriber has a whole network.
        return str(address.ipv4_mapped or ip_network((address, 64), strict=False))
    return str(address)


def _cookie(username: str) -> str:
    return f"shunter_browser_{_digest(username)[:8]}"


def _digest(text: str) -> str:
    return salted_hmac("shunter.throttle", text, algorithm="sha256").hexdigest()
