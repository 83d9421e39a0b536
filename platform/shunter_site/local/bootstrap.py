"""Brings a local instance's database up to date, and prints how the operator gets in.

It runs as a process of its own, because Django's settings can name only one instance.
"""

import json
import os
import secrets
import sys

from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.db import DatabaseError, transaction

from shunter_site.startup import setup_django

OPERATOR = "operator"


def operator_access(old_token: str) -> dict[str, str]:
    """A working token, and a password if the operator had to be created."""
    from shunter_jobs.models import Token

    if Token.user_of(old_token):
        return {"token": old_token}
    access = {}
    users = get_user_model().objects
    operator = users.filter(is_superuser=True, is_active=True).order_by("pk").first()
    if operator is None:
        access["password"] = secrets.token_urlsafe(12)
        operator, _ = users.update_or_create(
            username=OPERATOR, defaults={"is_active": True, "is_staff": True, "is_superuser": True}
        )
        operator.set_password(access["password"])
        operator.save()
    return access | {"token": Token.issue(operator, "shunter up")}


if __name__ == "__main__":
    setup_django()
    try:
        call_command("migrate", verbosity=0)
        with transaction.atomic():
            print(json.dumps(operator_access(os.environ["SHUNTER_TOKEN"])))
    except DatabaseError as error:
        sys.exit(str(error).partition("\n")[0] + ". Check SHUNTER_DATABASE_URL.")
