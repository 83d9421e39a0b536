"""Making a user's text fit for a message, a terminal or the database."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

# Control characters, marks that reorder text, and surrogates, which cannot be printed at all.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """With control characters spelled out, except for line breaks and tabs."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def storable(text: str, length: int) -> str:
    """Text that JSON and Postgres both take. If it is too long, its middle goes."""
    if len(text) > length:
        notice = f" [... cut to {length:,} characters ...] "
        kept = (length - len(notice)) // 2
        text = text[:kept] + notice + text[-kept:]
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "no jobs"


def quote(value: object) -> str:
    """A short, printable, one-line form of any value."""
    try:
        return shorten(repr(value[:100] if isinstance(value, str) else value))
    except (ValueError, RecursionError):  # A number or a nest too large to print.
        return f"this {type(value).__name__}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence to append that suggests the closest known name, or nothing."""
    matches = get_close_matches(name[:200].lower(), list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
