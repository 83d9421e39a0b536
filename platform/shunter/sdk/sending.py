"""Storing the local files that encoded arguments or results name.

Encoding has no side effects, so a call that is refused sends nothing.
"""

import re

import msgspec

from shunter.client.backend import FileStore
from shunter.errors import InvalidInput
from shunter.sdk.file import LOCAL, by_token, destination

_LOCAL_REFERENCE = re.compile(
    rb'\{"\$file":"(%b[0-9a-f]{32})","name":"","size":0\}' % LOCAL.encode()
)


class Sender:
    """It sends each `File` once, however many of a batch's jobs name it."""

    def __init__(self, store: FileStore | None = None) -> None:
        self._store = store
        self._sent: dict[tuple[bytes, tuple[int, int]], bytes] = {}

    def forget_all_but(self, data: bytes) -> None:
        """Send again any file that this JSON does not name, since it may have been freed."""
        self._sent = {version: sent for version, sent in self._sent.items() if sent in data}

    def send(self, data: bytes) -> bytes:
        """The same JSON, naming stored files only."""
        tokens = dict.fromkeys(_LOCAL_REFERENCE.findall(data))
        files = {token: file for token in tokens if (file := by_token.get(token.decode()))}
        if len(files) < len(tokens):
            raise InvalidInput("A File was turned into JSON and dropped. Pass the File itself.")
        versions = {token: (token, file.check()) for token, file in files.items()}
        for token, file in files.items():
            if versions[token] not in self._sent:
                stored = (self._store or destination()).store_file(file.path, file.name)
                self._sent[versions[token]] = msgspec.json.encode(stored)
        return _LOCAL_REFERENCE.sub(lambda match: self._sent[versions[match[1]]], data)
