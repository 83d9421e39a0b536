"""What a user may see and do. `None` is the project's own code, which may do anything."""

from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from django.db.models import Max, Q, QuerySet, Value
from django.utils import timezone

from shunter.errors import Forbidden
from shunter.protocol.spec import Options
from shunter.protocol.states import WAITING
from shunter_jobs.models import Account, Batch, Config, GroupQuota, Job, JobType, Notice
from shunter_jobs.queries.paging import M, along

HIGHEST_PRIORITY = 10

User: TypeAlias = Any  # an instance of the project's user model, or None


def name_of(user: User) -> str:
    return "code" if user is None else str(user.get_username())


def is_operator(user: User) -> bool:
    return user is None or bool(user.is_active and user.is_staff)


def require_operator(user: User) -> None:
    if not is_operator(user):
        raise Forbidden("Only staff may do this. Ask an operator.")


def jobs_of(user: User) -> QuerySet[Job]:
    return _visible(Job.objects.all(), user)


def may_see(user: User, job: Job) -> bool:
    return is_operator(user) or job.owner_id == user.pk


def batches_of(user: User) -> QuerySet[Batch]:
    return _visible(Batch.objects.all(), user)


def notices_of(user: User) -> QuerySet[Notice]:
    """Staff too see only their own."""
    return along(Notice.objects.all(), "owner_id", user.pk)


def _visible(rows: QuerySet[M], user: User) -> QuerySet[M]:
    return rows if is_operator(user) else along(rows, "owner_id", user.pk)


def types_of(user: User) -> QuerySet[JobType]:
    """The types that a user may submit, aliases included."""
    types = JobType.objects.defer("learned").order_by("name")
    if is_operator(user):
        return types
    granted = JobType.objects.filter(Q(users=user) | Q(user_groups__in=user.groups.all()))
    return types.filter(Q(public=True) | Q(name__in=granted.values("name")))


def may_submit(user: User, type: JobType) -> bool:
    return type.public or is_operator(user) or types_of(user).filter(name=type.name).exists()


def retryable(user: User, jobs: QuerySet[Job]) -> QuerySet[Job]:
    """A child's type was chosen by its parent's code, and never needed a grant."""
    if is_operator(user):
        return jobs
    return jobs.filter(Q(type__in=types_of(user).values("name")) | Q(parent__isnull=False))


def may_submit_urgent(user: User) -> bool:
    return is_operator(user) or bool(user.has_perm("shunter.submit_urgent"))


def may_submit_dedicated(user: User) -> bool:
    return is_operator(user) or bool(user.has_perm("shunter.submit_dedicated"))


def check_options(user: User, options: Options, defaults: Options) -> None:
    """Whatever a type's author chose needs no permission. Departing from it may."""
    if is_operator(user):
        return
    if options.urgent and not defaults.urgent and not may_submit_urgent(user):
        raise Forbidden("You may not submit urgent jobs. Leave out `urgent`, or ask an operator.")
    if (options.priority or 0) > priority_cap(user) and options.priority != defaults.priority:
        raise Forbidden(
            f"Your jobs may have a priority of {priority_cap(user)} at most. "
            "Lower `priority`, or ask an operator."
        )
    if options.group not in (None, defaults.group) and not may_submit_dedicated(user):
        raise Forbidden("You may not choose a worker group. Leave out `group`, or ask an operator.")
    # A limit is shared with other users' jobs, and may protect someone else's server.
    for name in ("limit_key", "concurrency", "rate"):
        if getattr(options, name) not in (None, getattr(defaults, name)):
            raise Forbidden(f"Only staff may set `{name}`. Leave it out, or ask an operator.")


def priority_cap(user: User) -> int:
    """Their own, else the largest of their groups'. It is kept on the user, as permissions are."""
    if is_operator(user):
        return HIGHEST_PRIORITY
    if not hasattr(user, "_shunter_priority_cap"):
        own = Account.objects.filter(user=user).values_list(Value(True), "priority_cap")
        groups = GroupQuota.objects.filter(group__user=user.pk)
        caps = own.union(groups.values_list(Value(False), "priority_cap"), all=True)
        found = [cap for cap in caps if cap[1] is not None]
        user._shunter_priority_cap = max(found)[1] if found else HIGHEST_PRIORITY
    return int(user._shunter_priority_cap)


def check_quota(user: User, adding: int = 0) -> None:
    """Call it after storing jobs, in the same transaction. With `adding`, ask if more would fit."""
    if is_operator(user):
        return
    # The lock makes one user's concurrent submissions count one after another.
    accounts = Account.objects.all() if adding else Account.objects.select_for_update()
    account, _ = accounts.get_or_create(user=user)
    quota = quota_of(account)
    if Job.objects.filter(owner=user, state__in=WAITING)[: quota + 1].count() + adding > quota:
        raise Forbidden(
            f"This would leave you with more than {quota:,} waiting jobs. "
            "Let some finish, or ask an operator to raise your quota."
        )


def quota_of(account: Account) -> int:
    """The user's own, else the largest of their groups', else the configuration's."""
    if account.waiting_quota is not None:
        return account.waiting_quota
    groups = GroupQuota.objects.filter(group__user=account.user_id)
    largest = groups.aggregate(quota=Max("waiting_quota"))["quota"]
    return Config.current().waiting_quota if largest is None else int(largest)


def zone_of(user: User) -> tzinfo:
    account = getattr(user, "shunter_account", None)
    if account and account.time_zone:
        with suppress(LookupError, OSError, ValueError):  # Another host may have had the zone.
            return ZoneInfo(account.time_zone)
    return timezone.get_default_timezone()


def localize(moment: datetime, user: User) -> datetime:
    """A time without a zone is in the user's zone, else the site's."""
    return moment if moment.tzinfo else moment.replace(tzinfo=zone_of(user))
