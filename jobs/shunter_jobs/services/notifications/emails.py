"""Sending notices by email. All that one user is due goes in one message."""

import logging
from datetime import timedelta
from urllib.parse import urljoin

from django.conf import settings
from django.core import mail
from django.urls import reverse

from shunter_jobs import conf
from shunter_jobs.models import Notice
from shunter_jobs.queries import access
from shunter_jobs.store import sql

log = logging.getLogger(__name__)

LISTED = 20
FIRST_PAUSE = timedelta(minutes=1)
GIVE_UP = timedelta(days=3)


def send_due() -> None:
    for ids in _take_due():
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
            sql.run(
                "UPDATE shunter_notice SET email_at = NULL WHERE id = ANY(%(ids)s)",
                ids=sql.as_array(ids),
            )


def address_of(user: access.User) -> str:
    return (getattr(user, user.get_email_field_name(), "") or "") if user.is_active else ""


def is_set_up() -> bool:
    # A project on Django 6.1 may have MAILERS, and then has no EMAIL_BACKEND.
    if (mailers := getattr(settings, "MAILERS", None)) is not None:
        return "default" in mailers and ".dummy." not in mailers["default"].get("BACKEND", "")
    return ".dummy." not in settings.EMAIL_BACKEND


def _take_due() -> list[list[int]]:
    """Each user's. The next try is booked first, so that no lock waits for a slow mail server."""
    rows = sql.run(
        """
        WITH booked AS (
            UPDATE shunter_notice SET email_at = CASE WHEN created_at > now() - %(give_up)s
                THEN now() + %(first_pause)s + (now() - created_at) / 4 END
            WHERE id IN (
                SELECT id FROM shunter_notice WHERE email_at <= statement_timestamp()
                FOR UPDATE SKIP LOCKED
            )
            RETURNING id, owner_id, email_at
        )
        SELECT array_agg(id ORDER BY id) FROM booked WHERE email_at IS NOT NULL
        GROUP BY owner_id ORDER BY min(id)
        """,
        give_up=GIVE_UP,
        first_pause=FIRST_PAUSE,
    )
    return [ids for (ids,) in rows]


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
