"""`{% load shunter %}`: values written for people, and the parts that pages share."""

import json
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

from shunter.parsing import units
from shunter.parsing.wording import shorten
from shunter.protocol import references
from shunter_jobs.web.pages import decorators, frame

register = template.Library()

NOTHING = "\N{EM DASH}"

register.simple_tag(frame.status_of, name="status_of")
register.simple_tag(decorators.has_own_login, name="has_own_login")


@register.filter
def duration(seconds: float | None) -> str:
    return NOTHING if seconds is None else units.format_duration(seconds)


@register.filter(name="bytes")
def byte_count(count: float | None) -> str:
    return NOTHING if count is None else units.format_bytes(count)


@register.filter
def number(count: float | None) -> str:
    return NOTHING if count is None else f"{count:,.0f}"


@register.filter
def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.0%}"


@register.filter
def when(moment: datetime | None) -> str:
    """The time of day if it is today, else with the date."""
    if moment is None:
        return NOTHING
    local, today = timezone.localtime(moment), timezone.localdate()
    if local.date() == today:
        return _time(local, f"{local:%H:%M:%S}")
    year = "" if local.year == today.year else f" {local.year}"
    return _time(local, f"{local.day} {local:%b}{year}, {local:%H:%M}")


@register.filter
def ago(moment: datetime | None) -> str:
    """As "5m ago" or "in 2h"."""
    if moment is None:
        return NOTHING
    seconds = round((timezone.now() - moment).total_seconds())
    span = units.format_duration(abs(seconds)).split()[0]
    text = "now" if seconds == 0 else f"{span} ago" if seconds > 0 else f"in {span}"
    return _time(timezone.localtime(moment), text)


@register.filter
def has_passed(moment: datetime | None) -> bool:
    return moment is not None and moment < timezone.now()


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', state, state.replace("_", " "))


@register.filter
def as_text(value: Any) -> str:
    """Text as it is, a file by its name, and any other JSON value indented."""
    if isinstance(value, dict) and "$file" in value:
        return str(value.get("name", "a file"))
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


@register.filter
def in_a_line(arguments: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={' '.join(as_text(each).split())}" for name, each in arguments.items()
    )


@register.filter
def is_record(value: Any) -> bool:
    """Whether it reads well as a list of names and values."""
    return isinstance(value, dict) and 0 < len(value) <= 50 and "$file" not in value


@register.filter
def pairs(record: dict[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `record.items` would be a user's key of that name."""
    return list(record.items())


@register.filter
def files(value: Any) -> list[dict[str, Any]]:
    """The files that arguments or a result name. A template cannot look up `$file`."""
    named = {each["$file"]: each for each in references.find(value)}
    return [{**each, "id": id} for id, each in named.items() if references.is_id(id)]


register.filter("shorten", shorten)


@register.simple_tag
def live(every: float = 2) -> str:
    """Attributes for an element with an id, which is then refreshed from the page's address."""
    return format_html(
        'hx-get="" hx-trigger="refresh" hx-swap="outerHTML" hx-sync="this:drop" data-every="{}"',
        every,
    )


def _time(local: datetime, text: str) -> str:
    exact = f"{local:%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', local.isoformat(), exact, text)
