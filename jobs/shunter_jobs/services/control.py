"""What people do to jobs and to the fleet. Pages, the admin, the API and Python all come here.

Each action on jobs takes any selection, keeps to those that the user may see and that it applies
to, and returns how many that was.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Case, Q, QuerySet, When
from django.db.models.functions import Now
from msgspec import structs

from shunter.errors import Conflict, Forbidden, InvalidInput, NotFound
from shunter.protocol.spec import Options
from shunter.protocol.states import UNFINISHED, WAITING, State
from shunter_jobs import conf
from shunter_jobs.models import AuditRecord, Change, Config, Job, JobType, Worker, WorkerGroup
from shunter_jobs.models.fields import IdRanges
from shunter_jobs.queries import access, catalog, paging
from shunter_jobs.queries.access import User
from shunter_jobs.services import notifications, saving
from shunter_jobs.store import (
    changes,
    dependencies,
    job_rows,
    sql,
    transitions,
    tree_members,
    trees,
    unique_keys,
)

APPLIES_TO: dict[str, Sequence[State]] = {
    "cancel": UNFINISHED,
    "retry": (State.FAILED, State.CANCELLED),
    "change": WAITING,
    "try_anyway": (State.REJECTED,),
    "change_needs": (State.REJECTED,),
}


def eligible(action: str, jobs: QuerySet[Job], user: User) -> QuerySet[Job]:
    """Those of a selection that this user's action would reach."""
    jobs = access.jobs_of(user) & jobs.filter(state__in=APPLIES_TO[action])
    return access.retryable(user, jobs) if action == "retry" else jobs


def cancel(jobs: QuerySet[Job], user: User) -> int:
    """A waiting job is cancelled at once, and a running one when it has stopped."""
    reason = f"cancelled by {access.name_of(user)}"

    def write(ids: list[int]) -> None:
        transitions.cancel(ids, reason)
        notifications.unwatch_cancelled(user, ids)

    return _act("cancel", jobs, user, "cancelled", write)


def cancel_tree(root: int, user: User) -> int:
    """A job and its descendants, also those that are stored while this goes on."""
    if not access.jobs_of(user).filter(id=root).exists():
        return 0
    return sum(
        cancel(Job.objects.filter(paging.among(ids)), user) for ids in trees.as_it_grows(root)
    )


def retry(jobs: QuerySet[Job], user: User, *, start_over: bool = False) -> int:
    """Run failed or cancelled jobs again, with all their retries and their notification.

    They go on from their saved progress, unless they are to `start_over`.
    One is left alone while an unfinished job has its `unique` key.
    """
    holders: dict[int, int] = {}

    def write(ids: list[int]) -> None:
        if held := unique_keys.take_back(ids):
            holders.update(held)
            ids[:] = [id for id in ids if id not in held]
        transitions.retry(ids)
        saving.resume(ids, start_over=start_over)
        tree_members.reopen(ids)
        dependencies.protect_parents(ids)
        notifications.watch_again(ids)
        access.check_quota(user)  # again, since other requests may have taken the room

    if not access.is_operator(user):
        if count := eligible("retry", jobs, user).count():
            access.check_quota(user, adding=count)
        elif barred := jobs.filter(owner=user, state__in=APPLIES_TO["retry"]).only("type").first():
            raise Forbidden(
                f"You may no longer submit {barred.type}, so you may not retry its jobs. "
                "Ask an operator to grant it to you."
            )
    if not (count := _act("retry", jobs, user, "retried", write)) and holders:
        job, holder = min(holders.items())
        raise Conflict(
            f"Job {job} cannot run beside job {holder}, which has the same unique key. "
            "Wait for that one, or cancel it."
        )
    return count


def try_anyway(jobs: QuerySet[Job], user: User) -> int:
    """Run rejected jobs alone on the largest worker."""
    access.require_operator(user)
    return _act(
        "try_anyway",
        jobs,
        user,
        "overrode the rejection of",
        partial(transitions.readmit, force=True),
    )


def change_needs(jobs: QuerySet[Job], needs: Options, user: User) -> int:
    """Replace what rejected jobs declared, and queue them to be judged again."""
    access.require_operator(user)
    if needs == Options() or needs != Options(
        memory=needs.memory, cpus=needs.cpus, resources=needs.resources
    ):
        raise InvalidInput("Give a new need for memory, CPUs or other resources.")

    def write(ids: list[int]) -> None:
        Job.objects.filter(id__in=ids).update(other_options=job_rows.with_options(needs))
        transitions.readmit(ids)

    return _act("change_needs", jobs, user, "changed the needs of", write)


def change(jobs: QuerySet[Job], options: Options, user: User) -> int:
    """Give waiting jobs another priority, deadline or urgency. A duration counts from now."""
    if structs.replace(options, priority=None, deadline=None, urgent=None) != Options():
        raise InvalidInput("Only a job's priority, deadline and urgency can be changed.")
    if options == Options():
        raise InvalidInput("Nothing to change. Give a priority, a deadline or an urgency.")
    access.check_options(user, options, Options())
    values: dict[str, Any] = {"priority": options.priority, "urgent": options.urgent}
    if isinstance(options.deadline, datetime):
        values["deadline"] = access.localize(options.deadline, user)
    elif options.deadline is not None:
        values["deadline"] = Now() + timedelta(seconds=options.deadline)
    values = {name: value for name, value in values.items() if value is not None}
    verb = f"changed the {' and '.join(values)} of"
    # So that what it waits for inherits anew.
    values["review_from"] = Case(When(Q(blocked=True) | Q(saved_seconds__isnull=False), then=0))
    if "deadline" in values:
        # A retry would count the duration that the job was submitted with.
        values["other_options"] = job_rows.without_option("deadline")

    def write(ids: list[int]) -> None:
        Job.objects.filter(id__in=ids).update(**values)
        if options.priority is not None:  # A priority no higher than their own was not inherited.
            changes.note_slices(Change.Kind.INHERITANCE, ids, None)

    return _act("change", jobs, user, verb, write)


def pause(user: User, *, type: str | None = None, group: str | None = None) -> None:
    """Start no more jobs of a type, or on a group's workers. Running ones go on."""
    _set_paused(user, type, group, paused=True)


def resume(user: User, *, type: str | None = None, group: str | None = None) -> None:
    _set_paused(user, type, group, paused=False)


@transaction.atomic
def save_group(group: WorkerGroup, user: User) -> None:
    """Save whether a group takes general jobs. That may come before its first worker."""
    access.require_operator(user)
    settings = {"dedicated_only": group.dedicated_only}
    WorkerGroup.objects.update_or_create(name=group.name, defaults=settings)
    changes.note(Change.Kind.CONFIG)
    takes = "only its own jobs" if group.dedicated_only else "general jobs too"
    audit(user, f"gave group {group.name} {takes}")


@transaction.atomic
def drain(worker: str, user: User) -> Worker:
    """Ask the live worker with this name or id to finish its jobs and exit."""
    access.require_operator(user)
    live = Worker.objects.filter(ended_at=None).order_by("started_at")
    found = [each for each in live if worker in (each.id, each.name)]
    if not found:
        raise NotFound(f"No live worker is called {worker!r}. `shunter workers` lists them.")
    if len(found) > 1:  # In a deploy, the old and the new one share their host's name.
        ids = ", ".join(each.id for each in found)
        raise InvalidInput(
            f"{len(found)} workers are called {worker!r}. Name one by its id, oldest first: {ids}."
        )
    [chosen] = found
    chosen.drain_requested = True
    chosen.save(update_fields=["drain_requested"])
    changes.note(Change.Kind.CONFIG)
    audit(user, f"drained worker {chosen.name}")
    return chosen


@transaction.atomic
def reset_estimates(type: str, user: User) -> None:
    access.require_operator(user)
    catalog.find(type, user)
    JobType.objects.filter(name=type).update(learned=None)
    changes.note(Change.Kind.RESET, type=type)
    audit(user, f"reset the estimates of {type}")


@transaction.atomic
def let_describe(user: User, *, type: str, group: str | None) -> None:
    """Trust this group's code with a type, from when its next worker joins."""
    access.require_operator(user)
    spec = catalog.find(type, user)
    JobType.objects.filter(name__in=[spec.name, *spec.aliases]).update(described_by=group)
    audit(user, f"let {f'group {group}' if group else 'no group'} describe type {type}")


@transaction.atomic
def configure(config: Config, user: User) -> None:
    """Save the configuration. A new policy applies to the waiting jobs at once."""
    access.require_operator(user)
    if config.policy == "custom":
        conf.weight_function()
    config.save()
    changes.note(Change.Kind.CONFIG)
    audit(user, f"saved the configuration, with the policy {config.policy}")


def audit(user: User, what: str, jobs: Sequence[int] = ()) -> None:
    """Add to the record of who did what, and to which jobs."""
    AuditRecord.objects.create(who=access.name_of(user), what=what, jobs=IdRanges.of(jobs) or None)


@transaction.atomic
def _set_paused(user: User, type: str | None, group: str | None, *, paused: bool) -> None:
    access.require_operator(user)
    if type and not group:
        spec = catalog.find(type, user)
        JobType.objects.filter(name__in=[spec.name, *spec.aliases]).update(paused=paused)
    elif group and not type:
        if "\0" in group or not WorkerGroup.objects.filter(name=group).update(paused=paused):
            raise NotFound(f"No worker has ever joined a group {group!r}. Check the name.")
    else:
        raise InvalidInput("Name either a type or a group.")
    changes.note(Change.Kind.CONFIG)
    subject = f"type {type}" if type else f"group {group}"
    audit(user, f"{'paused' if paused else 'resumed'} {subject}")


def _act(
    action: str,
    jobs: QuerySet[Job],
    user: User,
    verb: str,
    write: Callable[[list[int]], object],
) -> int:
    """`write` takes any that it leaves alone out of its list."""
    chosen, states = eligible(action, jobs, user), APPLIES_TO[action]
    done: list[int] = []
    for chunk in sql.chunks(list(chosen.order_by("id").values_list("id", flat=True))):
        while chunk:
            with transaction.atomic():
                # It waits while it holds nothing, so a large selection holds up nobody else.
                job_rows.wait_for_lock(chunk[0])
                locked = job_rows.lock(chunk)
                ids = [id for id, job in locked.items() if job.state in states]
                write(ids)
                changes.note_jobs(ids, first_turn=len(done) // sql.SLICE or None)
            done += ids
            chunk = [id for id in chunk[1:] if id not in locked]
    if len(done) == 1:
        audit(user, f"{verb} job {done[0]}", done)
    elif done:
        audit(user, f"{verb} {len(done):,} jobs, from {min(done)} to {max(done)}", done)
    return len(done)
