"""What submitted jobs wait for: checked once for each list, and stored with the jobs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from django.db.models import Exists, OuterRef, Q

from shunter import limits
from shunter.errors import InvalidInput
from shunter.protocol.saving import Kind
from shunter.protocol.spec import OUT_OF_REACH, OWN_TREE, Options, Ref
from shunter_jobs.models import Dependency, Step, TreeMember
from shunter_jobs.queries import access
from shunter_jobs.store import dependencies, sql, trees
from shunter_jobs.store.dependencies import NewDependency
from shunter_jobs.store.new_jobs import NewJob


@dataclass
class Submitter:
    """A job that submits jobs."""

    id: int
    made: set[Ref] = field(default_factory=set)  # those of them that are stored so far


class Parents:
    """A sibling is an earlier job of the same call, named by its place."""

    def __init__(self, owner: access.User, submitter: Submitter | None) -> None:
        self._owner = owner
        self._submitter = submitter
        self._lists: list[dict[Ref, bool]] = []  # each parent, and whether it must succeed
        self._numbers: dict[object, int] = {}
        self._stored = 0
        self._checked: set[Ref] = set()
        self.siblings = 0  # how many may be named
        self.sibling_ids: list[int] = []

    def take(self, options: Options) -> int | None:
        """Check the parents that these options name, and give the number of their list."""
        if not (options.after or options.after_finished):
            return None
        key = (options.after, options.after_finished)
        if key not in self._numbers:
            parents = dict.fromkeys(options.after or (), True)
            for parent in options.after_finished or ():
                parents.setdefault(parent, False)
            self._check(parents.keys() - self._checked)
            self._numbers[key] = len(self._lists)
            self._lists.append(parents)
        return self._numbers[key]

    def check_together(self, options: Iterable[Options]) -> None:
        """Spares `take` a query for each list."""
        lists = (parents for each in options for parents in (each.after, each.after_finished))
        self._check({ref for parents in lists for ref in parents or () if ref.kind != "sibling"})

    def store(self, jobs: Iterable[tuple[int, NewJob]]) -> None:
        if not self._lists:
            return
        waiting = [(id, self._lists[job.parents]) for id, job in jobs if job.parents is not None]
        self._stored += sum(len(parents) for _, parents in waiting)
        if self._stored > limits.DEPENDENCIES:
            raise InvalidInput(
                f"These jobs have more than {limits.DEPENDENCIES:,} dependencies in all. "
                "Wait for a batch instead of each of its jobs."
            )
        rows = (
            NewDependency(
                id, self._id_of(parent), parent.kind == "batch", must_succeed, parent.tree
            )
            for id, parents in waiting
            for parent, must_succeed in parents.items()
        )
        for chunk in sql.chunks(rows):
            dependencies.insert(chunk)
        if waiting:
            dependencies.protect_parents([id for id, _ in waiting])

    def _id_of(self, parent: Ref) -> int:
        return self.sibling_ids[parent.id] if parent.kind == "sibling" else parent.id

    def _check(self, parents: set[Ref]) -> None:
        """A job may read its parents' results, so its owner must be allowed to see them."""
        made = self._submitter.made if self._submitter else ()
        unknown = [parent for parent in parents if Ref(parent.kind, parent.id) not in made]
        for kind, tree in {(parent.kind, parent.tree) for parent in unknown}:
            ids = {parent.id for parent in unknown if (parent.kind, parent.tree) == (kind, tree)}
            fix = "Check the id."
            if kind == "sibling":
                ids = {id for id in ids if not 0 <= id < self.siblings}
            else:
                if tree and self._submitter:
                    _refuse_own_tree(self._submitter.id, ids)
                visible = (access.jobs_of if kind == "job" else access.batches_of)(self._owner)
                # Staff see every job, but the worker that reports this child must not.
                if self._submitter and access.is_operator(self._owner):
                    visible = visible.filter(_given_to(self._submitter.id, kind, tree))
                    fix = OUT_OF_REACH
                ids -= set(visible.filter(id__in=ids).values_list("id", flat=True))
            if ids:
                raise InvalidInput(f"There is no {kind} {min(ids)} to wait for. {fix}")
        self._checked |= parents


def _refuse_own_tree(submitter: int, roots: set[int]) -> None:
    if own := roots & {submitter, *trees.ancestors([submitter])}:
        raise InvalidInput(OWN_TREE.format(min(own)))


def _given_to(job: int, kind: str, tree: bool) -> Q:
    links = Dependency.objects.filter(job=job)
    batches = links.values("parent_batch")
    submitted = Step.objects.filter(job=job, kind=Kind.SUBMIT)
    if kind == "batch":
        return Q(id__in=batches) | Q(Exists(submitted.filter(child_batch=OuterRef("id"))))
    members = TreeMember.objects.filter(root__in=links.filter(tree=True).values("parent"))
    in_trees = Q(Exists(members.filter(job=OuterRef("id"))))
    in_trees |= Q(Exists(submitted.filter(child=OuterRef("id"))))
    if tree:
        return in_trees
    return Q(id=job) | Q(id__in=links.values("parent")) | Q(batch__in=batches) | in_trees
