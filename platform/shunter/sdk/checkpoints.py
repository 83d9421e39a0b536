"""An attempt's checkpoints."""

import re
import threading
from functools import cached_property
from typing import Any

import msgspec

from shunter import limits
from shunter.errors import Fail, InvalidInput
from shunter.protocol.references import MARK
from shunter.protocol.saving import ReadCheckpoint, Request, Response, SaveCheckpoint
from shunter.sdk import arguments
from shunter.sdk.context import Running, result_of
from shunter.sdk.file import revive
from shunter.sdk.sending import Sender

_FILE_ID = re.compile(rb'"\$file":"([0-9a-f]{32})"')
_opening = threading.Lock()


class Checkpoints:
    def __init__(self, attempt: Running) -> None:
        self.latest = 0, b""  # of this attempt, with its serial
        self._attempt = attempt
        self._serial = 0
        self._files: set[bytes] = set()  # that the latest one names
        self._saving = threading.Lock()

    def read(self) -> Any:
        return revive(msgspec.json.decode(self.latest[1] or self._earlier))

    def save(self, value: object) -> None:
        attempt = self._attempt
        if attempt.children:
            raise Fail(
                "A job's children are stored when it succeeds, so an attempt that went on from "
                "this checkpoint would lose those submitted so far. Submit them after the last "
                "checkpoint, or use durable=True, which stores each at once."
            )
        try:
            data = arguments.encode(value)
            arguments.check_size(data, limits.RESULT_BYTES)
        except InvalidInput as error:
            raise Fail(f"The checkpoint cannot be stored: {error}") from None
        with self._saving:
            self._serial += 1
            if attempt.host:
                if self._files or MARK in data:
                    data = self._save_files(data)
                attempt.host.note_checkpoint(attempt.work, self._serial, data)
            self.latest = self._serial, data

    def _save_files(self, data: bytes) -> bytes:
        """A change of files is stored at once, so that the freeing of old ones meets no upload."""
        try:
            data = self._sender.send(data)
            arguments.check_size(data, limits.RESULT_BYTES)
        except InvalidInput as error:
            raise Fail(f"The checkpoint cannot be stored: {error}") from None
        if (files := set(_FILE_ID.findall(data))) != self._files:
            self._ask(SaveCheckpoint(self._serial, msgspec.Raw(data), new_files=True))
            self._files = files
            self._sender.forget_all_but(data)
        return data

    @cached_property
    def _sender(self) -> Sender:
        from shunter.sdk.attempt_files import files_of

        return Sender(files_of(self._attempt).for_checkpoints())

    @cached_property
    def _earlier(self) -> bytes:
        if self._attempt.work.attempt == 1 or not self._attempt.host:
            return b"null"
        data = bytes(self._ask(ReadCheckpoint()).checkpoint)
        self._files |= set(_FILE_ID.findall(data))
        return data

    def _ask(self, request: Request) -> Response:
        assert self._attempt.host
        response = result_of(self._attempt.host.call(self._attempt.work, request))
        if response.refusal:
            raise Fail(f"The checkpoint cannot be used: {response.refusal}")
        return response


def checkpoints_of(attempt: Running) -> Checkpoints:
    if attempt.forked:
        raise Fail("A process that a job started has no checkpoint. Use it in the job itself.")
    if not attempt.checkpoints:
        if attempt.chunk:
            raise Fail("A chunked function serves many jobs, so it has no checkpoint.")
        if attempt.durable:
            raise Fail(
                "A durable job replays from the top, so it takes no checkpoint. "
                "Make each part a step, or submit a child that uses checkpoints."
            )
        with _opening:
            attempt.checkpoints = attempt.checkpoints or Checkpoints(attempt)
    return attempt.checkpoints
