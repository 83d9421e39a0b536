"""The demo's jobs. Each reads a stretch of the source of Python's standard library."""

import re
import sysconfig
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from shunter import job

LIBRARY = Path(sysconfig.get_path("stdlib"))
FILES = sorted(
    file
    for pattern in ("*.py", "*/*.py")
    for file in LIBRARY.glob(pattern)
    if file.parent.name not in ("site-packages", "dist-packages", "test")
)


def _texts(first: int, length: int) -> Iterator[tuple[str, bytes]]:
    """`length` bytes from the file numbered `first` on, going round if need be."""
    first %= len(FILES)
    for file in cycle(FILES[first:] + FILES[:first]):
        text = file.read_bytes()[:length]
        yield str(file.relative_to(LIBRARY)), text
        if not (length := length - len(text)):
            return


@job(name="compress", size="length")
def compress(first: int, length: int) -> dict[str, int]:
    """Pack the text as tightly as zlib can."""
    packer = zlib.compressobj(level=9)
    packed = sum(len(packer.compress(text)) for _, text in _texts(first, length))
    return {"bytes": packed + len(packer.flush())}


@job(name="index", size="length")
def index(first: int, length: int) -> dict[str, int]:
    """Find the lines on which each word occurs."""
    places = defaultdict(list)
    for name, text in _texts(first, length):
        for number, line in enumerate(text.lower().splitlines(), 1):
            for word in re.findall(rb"[a-z]{3,}", line):
                places[word].append((name, number))
    return {"words": len(places), "places": sum(map(len, places.values()))}


@job(name="report", size="length")
def report(first: int, length: int) -> dict[str, int]:
    """Count the functions that are called most."""
    calls: Counter[bytes] = Counter()
    for _, text in _texts(first, length):
        calls.update(re.findall(rb"\b([a-z_]+)\(", text))
    return {name.decode(): count for name, count in calls.most_common(5)}


TYPES = {each.name: each for each in (compress, index, report)}
