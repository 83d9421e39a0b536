"""A trace's context as it travels with a job: the headers of W3C Trace Context and Baggage."""

import re
from collections.abc import Mapping

Carrier = dict[str, str]

_PARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_LONGEST = 512  # characters, for each job of a batch stores a copy


def carrier_in(headers: Mapping[str, str]) -> Carrier | None:
    """As the standard asks, what is malformed or too long is dropped, and is no error."""
    parent = headers.get("traceparent", "").strip()
    if not _PARENT.fullmatch(parent):
        return None
    rest = {name: headers.get(name, "") for name in ("tracestate", "baggage")}
    return {"traceparent": parent} | {
        name: text
        for name, text in rest.items()
        if 0 < len(text) <= _LONGEST and text.isascii() and text.isprintable()
    }
