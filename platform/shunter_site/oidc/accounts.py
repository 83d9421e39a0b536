"""The account that a provider's claims stand for."""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import transaction

from shunter_jobs.models import AuditRecord
from shunter_site.oidc.models import Identity

Claims = Mapping[str, Any]


@transaction.atomic
def user_for(claims: Claims) -> User:
    """It is made at the first sign-in, and brought up to date at each."""
    email = _verified_email(claims)
    identity = Identity.objects.filter(issuer=claims["iss"], subject=claims["sub"]).first()
    if identity is None:
        user = _local_user(email) or User(username=_free_name(claims))
        user.set_unusable_password()  # Leaving the provider must close the only way in.
        user.save()
        identity = Identity(user=user, issuer=claims["iss"], subject=claims["sub"])
        AuditRecord.objects.create(who=user.username, what=f"first signed in as {identity}")
    user, groups = User.objects.get(pk=identity.pk), _groups(claims)
    user.email = email or user.email
    if staff_group := settings.SHUNTER_OIDC_STAFF_GROUP:
        user.is_staff = staff_group.removeprefix("/") in groups
        user.is_superuser &= user.is_staff
    user.save()
    # Groups that an operator gave stay.
    user.groups.remove(*Group.objects.filter(name__in=set(identity.groups) - groups))
    user.groups.add(*Group.objects.filter(name__in=groups))
    identity.groups = sorted(groups)
    identity.save()
    return user


def _verified_email(claims: Claims) -> str:
    """Anyone can type another's address into a profile, so no other is used at all."""
    is_verified = claims.get("email_verified") in (True, "true")  # Cognito sends text.
    return str(claims.get("email") or "") if is_verified else ""


def _local_user(email: str) -> User | None:
    if not (email and email.isascii()):  # Other letters can equal ASCII ones in another case.
        return None
    unlinked = User.objects.exclude(pk__in=Identity.objects.values("user"))
    found = list(unlinked.filter(email__iexact=email)[:2])
    return found[0] if len(found) == 1 else None


def _free_name(claims: Claims) -> str:
    given = claims.get("preferred_username") or claims.get("email") or claims["sub"]
    name = re.sub(r"[^\w.@+-]", "_", str(given))[:140]
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(each for each in names if not User.objects.filter(username__iexact=each).exists())


def _groups(claims: Claims) -> set[str]:
    named = claims.get("groups") or []
    # Keycloak names a group by its path.
    return {str(each).removeprefix("/") for each in ([named] if isinstance(named, str) else named)}
