"""Fetching a page politely from a server that may be anything but polite."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache
from urllib.parse import urljoin, urlsplit

import urllib3
from protego import Protego
from pydantic import HttpUrl
from urllib3.exceptions import ConnectTimeoutError, InvalidHeader

from shunter import Fail, Retry
from shunter_examples.prices import guard, sample_shop

AGENT = "ShunterPrices"
LARGEST_BYTES = 5 * 2**20
REDIRECTS = 5
ROBOTS_KEPT_SECONDS = 600
SILENCE_SECONDS = 10


@dataclass
class Response:
    address: str
    status: int
    headers: urllib3.HTTPHeaderDict
    body: bytes


def page(url: str) -> str | bytes:
    """Text if the server named its encoding. Otherwise the page itself has to."""
    return located_page(url)[1]


def located_page(url: str) -> tuple[str, str | bytes]:
    """With the address at which any redirects ended."""
    response = _follow(url, _obey_robots)
    if response.status != 200:
        raise Fail(f"The shop answered {response.status}. Check the address.")
    content_type = Message()
    content_type["Content-Type"] = response.headers.get("Content-Type", "")
    try:
        return response.address, response.body.decode(
            content_type.get_content_charset(""), "replace"
        )
    except LookupError:
        return response.address, response.body


def _follow(address: str, check: Callable[[HttpUrl], None]) -> Response:
    for _ in range(REDIRECTS + 1):
        try:
            url = HttpUrl(address)
        except ValueError:
            raise Fail(f"{address[:200]!r} is not an http:// or https:// address.") from None
        check(url)
        response = _get(url)
        if response.status in (429, 503):
            raise Retry(f"The shop answered {response.status}.", after=_pause_asked(response))
        if response.status >= 500 or response.status == 408:
            raise ConnectionError(f"The shop answered {response.status} for {url.path}.")
        if response.status // 100 != 3 or "Location" not in response.headers:
            return response
        address = urljoin(str(url), response.headers["Location"])
    raise Fail(f"The shop redirected more than {REDIRECTS} times.")


def _pause_asked(response: Response) -> float | None:
    """None leaves the pause to Shunter's backoff."""
    with suppress(KeyError, InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers["Retry-After"]) or None
    return None


def _obey_robots(url: HttpUrl) -> None:
    rules = _robots(urljoin(str(url), "/robots.txt"), time.monotonic() // ROBOTS_KEPT_SECONDS)
    if not rules.can_fetch(str(url), AGENT):
        raise Fail(f"The robots.txt of {url.host} forbids {url.path}.")


@lru_cache(maxsize=64)  # It lasts from job to job, as the job's process stays warm.
def _robots(address: str, period: float) -> Protego:
    response = _follow(address, lambda url: None)
    text = response.body.decode("utf-8-sig", "replace")
    return Protego.parse(text if response.status == 200 else "")


def _get(url: HttpUrl) -> Response:
    host = (url.host or "").strip("[]")
    if host in sample_shop.HOSTS:
        return _get_from(*sample_shop.address(), url)
    *others, last = guard.addresses_of(host)
    for address in others:
        with suppress(ConnectTimeoutError):  # which covers a refused connection too
            return _get_from(address, url.port, url)
    return _get_from(last, url.port, url)


def _get_from(address: str, port: int | None, url: HttpUrl) -> Response:
    parts = urlsplit(str(url))
    pool = (
        urllib3.HTTPSConnectionPool(address, port, server_hostname=parts.hostname)
        if url.scheme == "https"
        else urllib3.HTTPConnectionPool(address, port)
    )
    headers = {"Host": parts.netloc.rpartition("@")[2], "User-Agent": AGENT}
    with (
        pool,
        pool.urlopen(
            "GET",
            f"{parts.path}?{parts.query}" if parts.query else parts.path,
            headers=headers | {"Accept-Encoding": "gzip"},
            redirect=False,
            retries=False,
            timeout=SILENCE_SECONDS,
            preload_content=False,
        ) as response,
    ):
        # urllib3 unpacks no more than is read.
        body = response.read(LARGEST_BYTES + 1) if response.status == 200 else b""
        if len(body) > LARGEST_BYTES:
            raise Fail(f"{url.path} is larger than {LARGEST_BYTES >> 20} MiB.")
        return Response(str(url), response.status, response.headers, body)
