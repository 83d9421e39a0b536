"""`{% load shunter %}`: values written for people, and the parts that pages share."""

from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

from shunter.parsing import units
from shunter.parsing.wording import shorten
from shunter_jobs.queries import previews
from shunter_jobs.web.pages import decorators, frame, values

register = template.Library()

NOTHING = "\N{EM DASH}"

register.simple_tag(frame.status_of, name="status_of")
register.simple_tag(decorators.has_own_login, name="has_own_login")


@register.simple_tag
def rendered(value: Any, id: str) -> values.Rendered:
    return values.Rendered(value, id)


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
    """As "25m ago" or "in 1h 58m"."""
    if moment is None:
        return NOTHING
    seconds = round((timezone.now() - moment).total_seconds())
    span = _roughly(abs(seconds))
    text = "now" if seconds == 0 else f"{span} ago" if seconds > 0 else f"in {span}"
    return _time(timezone.localtime(moment), text)


@register.filter
def has_passed(moment: datetime | None) -> bool:
    return moment is not None and moment < timezone.now()


@register.filter
def badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', state, state.replace("_", " "))


register.filter("in_a_line", previews.in_a_line)
register.filter("shorten", shorten)


@register.simple_tag
def live(every: float = 2) -> str:
    """Attributes for an element with an id, which is then refreshed from the page's address."""
    return format_html(
        'hx-get="" hx-trigger="refresh" hx-swap="outerHTML" hx-sync="this:drop" data-every="{}"',
        every,
    )


def _roughly(seconds: int) -> str:
    """From ten of a unit on, the next smaller one adds nothing."""
    unit = next((unit for unit in (86_400, 3_600, 60) if seconds >= 10 * unit), 1)
    return units.format_duration(round(seconds / unit) * unit)


def _time(local: datetime, text: str) -> str:
    exact = f"{local:%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', local.isoformat(), exact, text)
