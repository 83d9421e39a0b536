"""Celery's own file backend writes in place, so a reader can find half a result."""

import os
import uuid
from pathlib import Path

from celery.backends.filesystem import FilesystemBackend


def write_whole(backend, key, value):
    target = Path(os.fsdecode(backend._filename(key)))
    draft = target.with_name(f"draft-{uuid.uuid4().hex}")
    draft.write_bytes(value.encode() if isinstance(value, str) else value)
    draft.replace(target)


FilesystemBackend.set = write_whole
