"""Moving a file's bytes to and from the site, a chunk at a time."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, TypeVar

import urllib3

from shunter.client.api import ApiClient, read_json
from shunter.errors import InvalidInput, NotFound, Unavailable
from shunter.parsing.wording import quote
from shunter.protocol.references import CHUNK, Reference, is_id

T = TypeVar("T")

# Whether to try again, given the error, the tries so far and the seconds since the first failed.
KeepWaiting = Callable[[Unavailable, int, float], bool]


class Transfers:
    """A transfer that breaks starts again. The site keeps the same bytes and name only once."""

    def __init__(
        self, site: ApiClient, path: str, query: Mapping[str, str], keep_waiting: KeepWaiting
    ) -> None:
        self._site = site
        self._path = path
        self._query = query
        self._keep_waiting = keep_waiting

    def store_file(self, path: Path, name: str) -> Reference:
        return self._patiently(lambda: self._send(path, name))

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        if not is_id(reference["$file"]):
            raise NotFound(f"There is no file {quote(reference['$file'])}.")
        self._patiently(lambda: self._receive(reference, sink))

    def _send(self, path: Path, name: str) -> Reference:
        with path.open("rb") as source:
            size = os.fstat(source.fileno()).st_size
            response = self._site.send(
                "POST",
                self._path,
                read_unchanged(source, size, name),
                query={**self._query, "name": name},
                headers={
                    "Content-Type": "application/octet-stream",
                    "Content-Length": str(size),
                },
                resend=False,
            )
        stored: Reference = read_json(response)
        return stored

    def _receive(self, reference: Reference, sink: IO[bytes]) -> None:
        sink.seek(0)
        sink.truncate()
        path = f"{self._path}/{reference['$file']}"
        with self._site.send("GET", path, query=self._query, stream=True) as response:
            try:
                sink.writelines(response.stream(CHUNK))
            except urllib3.exceptions.HTTPError as error:
                raise Unavailable(f"{self._site.url} broke off a download ({error}).") from None
        if sink.tell() != reference["size"]:
            raise Unavailable(
                f"{self._site.url} sent {sink.tell():,} bytes of {quote(reference['name'])}, not "
                f"{reference['size']:,}. Check SHUNTER_URL and any proxy before it."
            )

    def _patiently(self, transfer: Callable[[], T]) -> T:
        tries, failed_at = 0, None
        while True:
            tries += 1
            try:
                return transfer()
            except Unavailable as error:
                failed_at = failed_at or time.monotonic()
                if not self._keep_waiting(error, tries, time.monotonic() - failed_at):
                    raise
            time.sleep(min(0.1 * tries, 3))


def read_unchanged(source: IO[bytes], size: int, name: str) -> Iterator[bytes]:
    while size:
        chunk = source.read(min(CHUNK, size))
        size -= len(chunk)
        # Before the last chunk goes, so that the site keeps nothing of a file that was changing.
        if not chunk or (not size and source.read(1)):
            raise InvalidInput(f"{quote(name)} changed while it was sent. Finish writing it first.")
        yield chunk
