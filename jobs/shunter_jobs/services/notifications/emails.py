"""Sending notices by email. All that one user is due goes in one message."""

import logging
from datetime import timedelta
from urllib.parse import urljoin

from django.conf import settings
from django.core import mail
from django.core.mail.backends import dummy
from django.urls import reverse

from shunter_jobs import conf
from shunter_jobs.models import Notice
from shunter_jobs.queries import access
from shunter_jobs.store import sql
from shunter_jobs.store.notices import claim_unsent

log = logging.getLogger(__name__)

LISTED = 20
FIRST_PAUSE = timedelta(minutes=1)
GIVE_UP = timedelta(days=3)


def send_due() -> None:
    for ids in claim_unsent(FIRST_PAUSE, GIVE_UP):
        listed = list(Notice.objects.filter(pk__in=ids[:LISTED]).order_by("pk"))
        if not listed:  # Retention has just deleted them.
            continue
        owner = listed[0].owner
        try:
            if address := address_of(owner):
                _message(listed, len(ids), address).send()
        except (OSError, ValueError) as error:
            log.warning("Could not email %s, and will try again: %s", owner.get_username(), error)
        else:
            for chunk in sql.chunks(ids):
                Notice.objects.filter(pk__in=chunk).update(email_at=None)


def address_of(user: access.User) -> str:
    return (getattr(user, user.get_email_field_name(), "") or "") if user.is_active else ""


def is_set_up() -> bool:
    if not any(map(settings.is_overridden, ("MAILERS", "EMAIL_BACKEND"))):  # type: ignore[misc]
        return True  # Django's default is SMTP.
    # Django 6.1 has mailers, and warns of the older ways to ask.
    backend = mail.mailers.get("default") if hasattr(mail, "mailers") else mail.get_connection()
    return backend is not None and not isinstance(backend, dummy.EmailBackend)


def _message(notices: list[Notice], count: int, address: str) -> mail.EmailMessage:
    parts = [[each.title, each.detail, _link(each)] for each in notices]
    if count > len(notices):
        parts.append([f"And {count - len(notices):,} more.", _absolute("shunter:notifications")])
    more = f", and {count - 1:,} more" if count > 1 else ""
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
    site = conf.site_url()
    return urljoin(site, reverse(name, args=arguments)) if site else ""
