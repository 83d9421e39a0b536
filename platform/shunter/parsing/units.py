"""Durations and sizes, written for people."""

_TIME_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))
_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def format_duration(seconds: float) -> str:
    """As "40ms", "2.5s" or "1h 30m": the two largest units at most."""
    if seconds < 0:
        return f"-{format_duration(-seconds)}"
    if 0 < seconds < 0.9995:
        return f"{max(seconds * 1000, 0.001):.3g}ms" if seconds < 0.01 else f"{seconds * 1e3:.0f}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    step = 3_600 if seconds >= 86_400 else 60 if seconds >= 3_600 else 1
    left = round(seconds / step) * step
    parts = []
    for unit, length in _TIME_UNITS:
        count, left = divmod(left, length)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts)


def format_bytes(count: float) -> str:
    """As "512 B", "1.5 GiB" or "700 MiB"."""
    power = 0
    while abs(count) >= 1023.5 and power < len(_BYTE_UNITS) - 1:
        count /= 1024
        power += 1
    return f"{round(count, 1 if abs(count) < 100 else 0):g} {_BYTE_UNITS[power]}"
