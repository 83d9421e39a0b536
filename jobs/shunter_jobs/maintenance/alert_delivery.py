"""Sends the alerts that are due as one message. Any number of processes may try at once."""

import logging
from datetime import timedelta
from urllib.parse import urljoin, urlsplit

from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone

from shunter.parsing.wording import shorten
from shunter_jobs import conf
from shunter_jobs.maintenance import destinations
from shunter_jobs.models import Alert
from shunter_jobs.store import sql
from shunter_jobs.store.alerts import claim_due

log = logging.getLogger(__name__)

GATHER = timedelta(seconds=5)  # for like events to join the first
TRY_AGAIN = timedelta(minutes=2)  # also how long one sender has an alert to itself
SETTLE = timedelta(minutes=15)  # between messages about something that comes and goes
GIVE_UP = timedelta(days=1)  # after an alert has closed
MOST_LINES = 20


def send_due() -> None:
    alerts = claim_due(TRY_AGAIN, SETTLE, GATHER)
    if not alerts:
        return
    targets = destinations.current()
    for name, send in targets.items():
        if not (news := [alert for alert in alerts if name not in alert.reached]):
            continue
        if not send(*_message(news)):
            log.warning("Could not send an alert to %s. It will be tried again.", name)
            continue
        for alert in news:
            alert.reached.append(name)
            # Reminders and pauses count from now, even if another destination is down.
            Alert.objects.filter(pk=alert.pk).update(reached=alert.reached, sent_at=Now())
    now = sql.now()
    for alert in alerts:
        row = Alert.objects.filter(pk=alert.pk)
        if targets and targets.keys() <= set(alert.reached):
            row.update(due_at=None, reached=[])
        elif alert.closed_at and (not targets or now - alert.closed_at > GIVE_UP):
            row.update(due_at=None)


def title(subject: str) -> str:
    site = urlsplit(conf.site_url()).hostname
    return f"Shunter on {site}: {subject}" if site else f"Shunter: {subject}"


def _message(alerts: list[Alert]) -> tuple[str, str]:
    # Failures are the most numerous and the least pressing.
    alerts = sorted(alerts, key=lambda alert: alert.kind == Alert.Kind.FAILURE)
    kinds = dict.fromkeys(alert.get_kind_display().lower() for alert in alerts)
    lines = [_line(alert) for alert in alerts[:MOST_LINES]]
    if len(alerts) > MOST_LINES:
        lines.append(f"And {len(alerts) - MOST_LINES:,} more alerts.")
    if site := conf.site_url():
        lines.append(urljoin(site, reverse("shunter:dashboard")))
    return title(", ".join(kinds)), "\n\n".join(lines)


def _line(alert: Alert) -> str:
    since = f"since {timezone.localtime(alert.first_at):%Y-%m-%d %H:%M %Z}"
    if alert.count > 1:
        since = f"{alert.count:,} like this {since}"
    over = "; now over" if alert.closed_at else ""
    return f"{shorten(' '.join(alert.message.split()), 400)} ({since}{over})"
