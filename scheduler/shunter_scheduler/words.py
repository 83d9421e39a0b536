"""Amounts as people read them."""

from shunter.wire import Resources


def memory(amount: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if amount < 1024:
            return f"{round(amount, 1):g} {unit}"
        amount /= 1024
    return f"{round(amount, 1):g} TiB"


def duration(seconds: float) -> str:
    for unit, length, least in (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= least * length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds * 1000:.3g} ms"


def count(number: float, noun: str) -> str:
    amount = f"{number:,.0f}" if number == int(number) else f"{number:.2g}"
    return f"{amount} {noun}{'' if number == 1 else 's'}"


def shortfall(needs: Resources, has: Resources) -> list[tuple[str, str]]:
    """What is needed and what there is, for each resource of which there is too little."""
    short = [
        (f"{amount} {name}", f"{has.named.get(name, 0)} {name}")
        for name, amount in needs.named.items()
        if amount > has.named.get(name, 0)
    ]
    if needs.memory > max(has.memory, 0):
        short.append((memory(needs.memory), memory(max(has.memory, 0))))
    if needs.cpus > has.cpus:
        short.append((count(needs.cpus, "CPU"), count(max(has.cpus, 0), "CPU")))
    return short
