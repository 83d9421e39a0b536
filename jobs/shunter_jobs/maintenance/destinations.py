"""Where alerts go: each Apprise URL in the settings, and by email to the staff."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial

from django.contrib.auth import get_user_model
from django.core.mail import send_mail

from shunter_jobs import conf
from shunter_jobs.queries import access
from shunter_jobs.services.notifications import emails

log = logging.getLogger(__name__)

Send = Callable[[str, str], bool]  # takes a title and a body, and says whether they arrived


def current() -> dict[str, Send]:
    found = in_settings()
    if emails.is_set_up() and (addresses := _staff_addresses()):
        found["email"] = partial(_email, addresses)
    return found


def in_settings() -> dict[str, Send]:
    """By names that are safe to store, since a URL holds its secret."""
    return {
        f"{url.partition(':')[0]}-{hashlib.sha256(url.encode()).hexdigest()[:8]}": partial(
            _notify, url
        )
        for url in conf.alert_urls()
    }


def _staff_addresses() -> list[str]:
    model = get_user_model()
    users = model._default_manager.all()
    # In a custom user model, `is_staff` may be a property.
    if any(field.name == "is_staff" for field in model._meta.fields):
        users = users.filter(is_staff=True)
    addresses = {emails.address_of(user) for user in users.iterator() if access.is_operator(user)}
    return sorted(filter(None, addresses))


def _notify(url: str, title: str, body: str) -> bool:
    import apprise  # Loading its plugins takes a while, and most processes never need them.

    services = apprise.Apprise(url)
    for service in services:
        # Left whole, a long message is refused by such as Discord, however often it is tried.
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.SPLIT
    # Naming the format makes Apprise escape the text for services that take HTML.
    return bool(services.notify(body, title, body_format=apprise.NotifyFormat.TEXT))


def _email(addresses: list[str], title: str, body: str) -> bool:
    try:
        return bool(send_mail(title, body, None, addresses))
    except (OSError, ValueError) as error:
        log.warning("The mail server did not take an alert: %s", error)
        return False
