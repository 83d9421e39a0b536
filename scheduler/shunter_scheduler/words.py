"""Pieces of the reasons that people read."""

from collections.abc import Container, Mapping

from shunter.parsing.units import format_bytes, format_duration
from shunter.protocol.wire import Resources
from shunter_scheduler.model import Limit, Profile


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
        short.append((format_bytes(needs.memory), format_bytes(max(has.memory, 0))))
    if needs.cpus > has.cpus:
        short.append((count(needs.cpus, "CPU"), count(max(has.cpus, 0), "CPU")))
    return short


def limit(limit: Limit) -> str:
    rules = [f"{limit.concurrency} at a time"] if limit.concurrency is not None else []
    if limit.rate:
        rules.append(
            f"{count(limit.rate.starts, 'start')} in {format_duration(limit.rate.seconds)}"
        )
    return f"the limit on {limit.key!r} of {' and '.join(rules)}"


def unserved(
    profile: Profile,
    paused_types: Container[str],
    paused_groups: Container[str],
    dedicated_only: Container[str],
    online: Mapping[str, Container[str] | None],
) -> str | None:
    """Why no worker is in line for the job, given the types that each online group runs."""
    type, group = profile.type, profile.group
    if type in paused_types:
        return f"jobs of type {type} are paused"
    if group is not None and group in paused_groups:
        return f"group {group} is paused"
    where = "" if group is None else f" of group {group}"
    groups = [name for name in online if group in (None, name)]
    if not groups:
        return f"no worker{where} is online"
    able = [name for name in groups if (types := online[name]) is None or type in types]
    if not able:
        return f"no online worker{where} has the job type {type}"
    if group is None and not (able := [name for name in able if name not in dedicated_only]):
        return "the groups that could run it take only jobs that are dedicated to them"
    if all(name in paused_groups for name in able):
        return "every group that could run it is paused"
    return None
