"""Sending notices by email. All that one user is due goes in one message."""

import logging
from collections import defaultdict
from datetime import timedelta
from urllib.parse import urljoin

from django.conf import settings
from django.core import mail
from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now
from django.urls import reverse

from shunter_jobs import access
from shunter_jobs.models import Notice

log = logging.getLogger(__name__)

AT_ONCE = 2_000
LISTED = 20
FIRST_PAUSE = timedelta(minutes=1)
GIVE_UP = timedelta(days=3)


def send_due() -> None:
    by_owner = defaultdict(list)
    for notice in _take_due():
        by_owner[notice.owner].append(notice)
    for owner, notices in by_owner.items():
        try:
            if address := address_of(owner):
                _message(notices, address).send()
        except (OSError, ValueError) as error:
            log.warning("Could not email %s, and will try again: %s", owner.get_username(), error)
        else:
            Notice.objects.filter(pk__in=[each.pk for each in notices]).update(email_at=None)


def address_of(user: access.User) -> str:
    return (getattr(user, user.get_email_field_name(), "") or "") if user.is_active else ""


def is_set_up() -> bool:
    # A project on Django 6.1 may have MAILERS, and then has no EMAIL_BACKEND.
    if (mailers := getattr(settings, "MAILERS", None)) is not None:
        return "default" in mailers and ".dummy." not in mailers["default"].get("BACKEND", "")
    return ".dummy." not in settings.EMAIL_BACKEND


@transaction.atomic
def _take_due() -> list[Notice]:
    """The next try is booked first, so that no lock is held while a mail server is slow."""
    due = Notice.objects.filter(email_at__lte=Now())
    due.filter(created_at__lt=Now() - GIVE_UP).update(email_at=None)
    locked = due.select_for_update(skip_locked=True, of=["self"]).select_related("owner")
    notices = list(locked.order_by("email_at", "pk")[:AT_ONCE])
    pause = FIRST_PAUSE + (Now() - F("created_at")) / 4
    Notice.objects.filter(pk__in=[each.pk for each in notices]).update(email_at=Now() + pause)
    return notices


def _message(notices: list[Notice], address: str) -> mail.EmailMessage:
    parts = [[each.title, each.detail, _link(each)] for each in notices[:LISTED]]
    if len(notices) > LISTED:
        parts.append([f"And {len(notices) - LISTED:,} more.", _absolute("shunter:notifications")])
    more = f", and {len(notices) - 1:,} more" if len(notices) > 1 else ""
    return mail.EmailMessage(
        " ".join(notices[0].title.split()) + more,
        "\n\n".join("\n".join(filter(None, lines)) for lines in parts) + "\n",
        to=[address],
        headers={"Auto-Submitted": "auto-generated"},
    )


def _link(notice: Notice) -> str:
    if notice.job_id:
        return _absolute("shunter:job", notice.job_id)
    return _absolute("shunter:batch", notice.batch_id)


def _absolute(name: str, *arguments: object) -> str:
    """Nothing, in a project that has not said where it is served."""
    site = getattr(settings, "SHUNTER_URL", None)
    return urljoin(site, reverse(name, args=arguments)) if site else ""
