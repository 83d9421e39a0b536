from functools import partial

from msgspec import Struct


class Finding(Struct, frozen=True):
    status: str
    message: str
    fix: str = ""


ok = partial(Finding, "ok")
warning = partial(Finding, "warning")  # work flows, but someone should look
failed = partial(Finding, "failed")
skipped = partial(Finding, "skipped")
