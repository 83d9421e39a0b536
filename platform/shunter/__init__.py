"""Define, submit and follow jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shunter.errors import (
        Conflict,
        Fail,
        Forbidden,
        InvalidInput,
        JobFailed,
        NotFound,
        Retry,
        ShunterError,
        Unavailable,
    )
    from shunter.protocol.states import State
    from shunter.sdk.current import current
    from shunter.sdk.definition import JobType, job
    from shunter.sdk.file import File
    from shunter.sdk.handles import Batch, Handle, Tree, aget, aget_batch, get, get_batch
    from shunter.sdk.hooks import around
    from shunter.sdk.submitting import asubmit, asubmit_many, submit, submit_many

__all__ = [
    "Batch",
    "Conflict",
    "Fail",
    "File",
    "Forbidden",
    "Handle",
    "InvalidInput",
    "JobFailed",
    "JobType",
    "NotFound",
    "Retry",
    "ShunterError",
    "State",
    "Tree",
    "Unavailable",
    "aget",
    "aget_batch",
    "around",
    "asubmit",
    "asubmit_many",
    "current",
    "get",
    "get_batch",
    "job",
    "submit",
    "submit_many",
]

# Names are imported on first use, so that the command line starts without pydantic.
_HOMES = {
    "sdk.current": ("current",),
    "sdk.definition": ("JobType", "job"),
    "sdk.file": ("File",),
    "sdk.handles": ("Batch", "Handle", "Tree", "aget", "aget_batch", "get", "get_batch"),
    "sdk.hooks": ("around",),
    "sdk.submitting": ("asubmit", "asubmit_many", "submit", "submit_many"),
    "protocol.states": ("State",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'shunter' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), "errors")
        value = globals()[name] = getattr(import_module(f"shunter.{home}"), name)
        return value
