"""Which files a job may name. A reference proves nothing: each is checked against these tables."""

from collections.abc import Collection, Iterable

import msgspec
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from shunter.errors import InvalidInput
from shunter.parsing.wording import quote
from shunter.protocol import references
from shunter.protocol.references import Reference
from shunter.protocol.saving import Kind
from shunter_jobs.models import Batch, Dependency, FileUse, Step, StoredFile, TreeMember
from shunter_jobs.queries import access
from shunter_jobs.store import sql


def named_in(json: str) -> list[Reference]:
    return list(references.find(msgspec.json.decode(json)))


def check(named: list[Reference], user: access.User = None, *, job: int | None = None) -> None:
    """Refuse files that are not this user's or, with `job`, not within that job's reach.

    Until the transaction ends, no periodic task removes them.
    """
    ids = {each["$file"] for each in named if references.is_id(each["$file"])}
    if job is not None:
        ids = within_reach(job, ids)
    stored = StoredFile.objects.raw(
        "SELECT * FROM shunter_storedfile WHERE id = ANY(%s) FOR KEY SHARE", [list(ids)]
    )
    is_operator = access.is_operator(user)
    allowed = {file.pk: file for file in stored if is_operator or file.owner_id == user.pk}
    for each in named:
        if (file := allowed.get(each["$file"])) is None:
            fix = (
                "Store it first. One that no job names is removed after a day."
                if job is None
                else "A job may pass on its inputs, its parents' results and files that it made."
            )
            raise InvalidInput(f"There is no file {quote(each['$file'])} to use. {fix}")
        if each != file.reference:
            raise InvalidInput(
                f"File {file.pk} is {quote(file.name)}, of {file.size:,} bytes. "
                "Give its reference unchanged."
            )


def within_reach(job: int, ids: Collection[str]) -> set[str]:
    """Those that are the job's inputs, its own work, or results of jobs that it waited for."""
    uses = FileUse.objects.values_list("file", flat=True)
    found = set(uses.filter(job=job, file__in=ids))
    if others := set(ids) - found:
        links = Dependency.objects.filter(job=job)
        submitted = Step.objects.filter(job=job, kind=Kind.SUBMIT)
        members = TreeMember.objects.filter(
            Q(root__in=links.filter(tree=True).values("parent"))
            | Q(root__in=submitted.values("child"))
        )
        of_parent = (
            Q(job__in=links.values("parent"))
            | Q(job__batch__in=links.values("parent_batch"))
            | Q(Exists(members.filter(job=OuterRef("job"))))
            | Q(job__in=submitted.values("child"))
            | Q(job__batch__in=submitted.values("child_batch"))
        )
        found.update(uses.filter(of_parent, file__in=others, role=FileUse.Role.RESULT))
    return found


def has_result_files(batch: Batch) -> bool:
    return FileUse.objects.filter(job__batch=batch, role=FileUse.Role.RESULT).exists()


def add(role: FileUse.Role, named: Iterable[tuple[int, list[Reference]]]) -> None:
    uses = (
        FileUse(job_id=job, file_id=each["$file"], role=role)
        for job, files in named
        for each in files
    )
    for chunk in sql.chunks(uses):
        FileUse.objects.bulk_create(chunk, ignore_conflicts=True)


def keep(role: FileUse.Role, job: int, json: str) -> list[str]:
    """Keep the files that a job's own JSON names, and return their ids."""
    if named := named_in(json):
        check(named, job=job)
        add(role, [(job, named)])
    return [each["$file"] for each in named]


def release(role: FileUse.Role, jobs: Collection[int], but: Collection[str] = ()) -> None:
    """Have these jobs' files removed soon, unless something else names them."""
    released = FileUse.objects.filter(job__in=jobs, role=role).exclude(file__in=but)
    if ids := list(released.values_list("file", flat=True)):
        released.delete()
        # One that is locked is being stored, named or reviewed, and is looked at again anyway.
        free = StoredFile.objects.filter(id__in=ids).select_for_update(
            skip_locked=True, no_key=True
        )
        StoredFile.objects.filter(id__in=free.values("id")).update(review_at=Now())
