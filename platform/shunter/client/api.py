"""Requests to a site's API, and its errors as exceptions."""

import math
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from shunter import errors, limits
from shunter.client.records import Record
from shunter.errors import InvalidInput, Unavailable
from shunter.parsing.units import format_bytes

BATCH_BODY_BYTES = 256 * limits.MIB
CONNECTIONS = 32  # that are kept open
LONGEST_POLL = 25  # seconds; proxies often cut a request that is silent for 30

_JSON = {"Content-Type": "application/json"}
_ERRORS = {
    400: errors.InvalidInput,
    401: errors.Forbidden,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.InvalidInput,
    503: errors.Unavailable,
}
_RESEND = urllib3.Retry(
    total=4,
    other=0,
    backoff_factor=0.1,
    allowed_methods=None,
    status_forcelist=(502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
_RESEND_IF_UNSENT = _RESEND.new(read=0, status=0)


def new_key() -> str:
    """An idempotency key, under which a request may be sent again."""
    return f"auto:{secrets.token_hex(12)}"


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        try:
            address = urllib3.util.parse_url(url.strip())
        except ValueError:
            address = urllib3.util.Url()
        if address.scheme not in ("http", "https") or not address.host:
            raise InvalidInput("SHUNTER_URL must be an address like https://jobs.example.com.")
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("SHUNTER_TOKEN has characters that no token has. Copy it again.")
        self.url = address._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self._authorization = f"Bearer {token}"
        self._pools: dict[int, urllib3.PoolManager] = {}
        self._reached = False

    def get(self, path: str, **query: object) -> Any:
        return read_json(self.send("GET", path, query=query))

    def post(
        self,
        path: str,
        body: object = None,
        *,
        method: str = "POST",
        resend: bool = False,
        query: Mapping[str, object] = {},
    ) -> Any:
        """Without `resend`, it is not sent again once it may have arrived."""
        answer = self.send(method, path, _json(body), query=query, resend=resend, quick=resend)
        return read_json(answer)

    def create(self, path: str, body: Mapping[str, Any], headers: Mapping[str, str] = {}) -> int:
        """Submit under an idempotency key, so that sending again cannot double anything."""
        options = dict(body["options"])
        if not str(options.get("idempotency_key") or "").strip():
            options["idempotency_key"] = new_key()
        data = _json({**body, "options": options})
        return int(read_json(self.send("POST", path, data, headers={**_JSON, **headers}))["id"])

    def pages(self, path: str, **query: object) -> Iterator[Record]:
        cursor = ""
        while cursor is not None:
            page = self.get(path, **query, cursor=cursor)
            yield from page["items"]
            cursor = page["next"]

    def poll(
        self, path: str, seconds: float = math.inf, *, hold: float = LONGEST_POLL, **query: object
    ) -> Any:
        """One long poll. Once the site has answered at all, its restarts are sat out."""
        start = time.monotonic()
        while True:
            left = max(start + seconds - time.monotonic(), 0)
            try:
                timeout = round(min(left, hold), 3)
                response = self.send("GET", path, query={**query, "timeout": timeout})
            except Unavailable:
                patience = min(seconds, limits.OUTAGE_SECONDS)
                if not self._reached or time.monotonic() - start > patience:
                    raise
                time.sleep(min(left, 0.5))
                continue
            if "Retry-After" in response.headers:  # It has too many polls to hold one more.
                time.sleep(min(left, 1))
            return read_json(response)

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, object] = {},
        headers: Mapping[str, str] = _JSON,
        resend: bool = True,
        stream: bool = False,
        quick: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """A successful response, or else the error that the site named."""
        given = {name: value for name, value in query.items() if value is not None}
        is_small = body is None or (isinstance(body, bytes) and len(body) < 64 * limits.KIB)
        # A forked process must not share its parent's connections.
        if (pool := self._pools.get(os.getpid())) is None:
            pool = self._pools[os.getpid()] = urllib3.PoolManager(maxsize=CONNECTIONS)
        try:
            response = pool.request(
                method,
                f"{self.url}/api/v1/{path}?{urlencode(given, doseq=True, errors='replace')}",
                body=body,
                headers={**headers, "Authorization": self._authorization},
                redirect=False,
                preload_content=not stream,
                retries=_RESEND if resend else _RESEND_IF_UNSENT,
                # A write may be a million jobs. The connect timeout also covers sending the body.
                timeout=urllib3.Timeout(
                    connect=3 if is_small else 600,
                    read=60 if quick or (method == "GET" and not stream) else 600,
                ),
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise Unavailable(
                f"Cannot reach Shunter at {self.url} ({cause.__cause__ or cause}). "
                "Check SHUNTER_URL, or start it with `shunter up`."
            ) from None
        if response.status >= 300:
            raise self._error(response)
        self._reached = True
        return response

    def _error(self, response: urllib3.BaseHTTPResponse) -> errors.ShunterError:
        try:
            message = msgspec.json.decode(response.data)["error"]["message"]
        except (msgspec.DecodeError, KeyError, TypeError):
            moved = f" to {place}" if (place := response.headers.get("Location")) else ""
            return Unavailable(
                f"{self.url} answered {response.status} {response.reason}{moved}, which is not "
                "Shunter's API. Check SHUNTER_URL and any proxy before it."
            )
        if response.status == 401:
            message = f"{self.url} does not know this token. Check SHUNTER_TOKEN."
        return _ERRORS.get(response.status, errors.ShunterError)(message)


def _json(body: object) -> bytes:
    try:
        data = msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise InvalidInput("The input has bytes that are not UTF-8 text.") from None
    if len(data) > BATCH_BODY_BYTES:
        raise InvalidInput(
            f"The batch takes {format_bytes(len(data))}, over the limit of "
            f"{format_bytes(BATCH_BODY_BYTES)} for one request. Submit several."
        )
    return data


def read_json(response: urllib3.BaseHTTPResponse) -> Any:
    try:
        return None if response.status == 204 else msgspec.json.decode(response.data)
    except msgspec.DecodeError:
        raise Unavailable("The answer is not from Shunter's API. Check SHUNTER_URL.") from None
