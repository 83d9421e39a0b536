"""The dependencies around one job, laid out in columns from first to last."""

from dataclasses import dataclass

from django.db.models import Q
from django.urls import reverse

from shunter_jobs.models import Dependency, Job
from shunter_jobs.queries import access

GENERATIONS = 2  # each way
MOST_IN_A_COLUMN = 6
WIDTH, HEIGHT, COLUMN, ROW = 176, 48, 232, 60  # of a box, and from one box to the next

Key = tuple[str, int]  # "job" or "batch", and its id
Link = tuple[Key, Key, bool]  # the earlier, the later, and whether the earlier must succeed


@dataclass
class Node:
    key: Key
    name: str
    state: str
    batch: int | None = None
    x: int = 0
    y: int = 0

    @property
    def url(self) -> str:
        return reverse(f"shunter:{self.key[0]}", args=[self.key[1]])


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[str, bool]]  # an SVG path, and whether the earlier must succeed
    width: int
    height: int
    cut: bool  # a column has more than is shown
    box: tuple[int, int] = (WIDTH, HEIGHT)


def around(job: Job, user: access.User) -> Graph | None:
    """Only what the user may see."""
    columns = [[_job_node(job)]]
    known = {columns[0][0].key}
    links: list[Link] = []
    cut = False
    for step, end in ((_earlier, 0), (_later, -1)):
        for _ in range(GENERATIONS):
            found = step(columns[end])
            cut |= len(found) > MOST_IN_A_COLUMN
            links += found
            keys = {link[0] if end == 0 else link[1] for link in found[:MOST_IN_A_COLUMN]} - known
            if not (column := _nodes(keys, user)):
                break
            known |= keys
            columns.insert(len(columns) if end else 0, column)
    return _lay_out(columns, links, cut) if len(columns) > 1 else None


def _earlier(column: list[Node]) -> list[Link]:
    rows = Dependency.objects.filter(job__in=_job_ids(column)).order_by("job", "id")
    return [
        (
            ("job", row.parent_id) if row.parent_id else ("batch", row.parent_batch_id or 0),
            ("job", row.job_id),
            row.must_succeed,
        )
        for row in rows[: MOST_IN_A_COLUMN + 1]
    ]


def _later(column: list[Node]) -> list[Link]:
    """A job that waits for a batch waits for each of its members."""
    members = {node.batch: node.key for node in column if node.batch}
    rows = Dependency.objects.filter(Q(parent__in=_job_ids(column)) | Q(parent_batch__in=members))
    return [
        (
            ("job", row.parent_id) if row.parent_id else members[row.parent_batch_id or 0],
            ("job", row.job_id),
            row.must_succeed,
        )
        for row in rows[: MOST_IN_A_COLUMN + 1]  # Ordering them would read them all.
    ]


def _job_ids(column: list[Node]) -> list[int]:
    return [node.key[1] for node in column if node.key[0] == "job"]


def _nodes(keys: set[Key], user: access.User) -> list[Node]:
    jobs = access.jobs_of(user).filter(id__in=[id for kind, id in keys if kind == "job"])
    batches = access.batches_of(user).filter(id__in=[id for kind, id in keys if kind == "batch"])
    return [_job_node(job) for job in jobs.only("type", "state", "batch").order_by("id")] + [
        Node(("batch", each.pk), each.name or "Batch", "finished" if each.finished_at else "open")
        for each in batches.order_by("id")
    ]


def _job_node(job: Job) -> Node:
    return Node(("job", job.pk), job.type, job.state, job.batch_id)


def _lay_out(columns: list[list[Node]], links: list[Link], cut: bool) -> Graph:
    rows = max(map(len, columns))
    for across, column in enumerate(columns):
        for down, node in enumerate(column):
            node.x, node.y = across * COLUMN, down * ROW + (rows - len(column)) * ROW // 2
    nodes = {node.key: node for column in columns for node in column}
    edges = [
        (_curve(nodes[earlier], nodes[later]), must_succeed)
        for earlier, later, must_succeed in links
        if earlier in nodes and later in nodes
    ]
    size = (len(columns) - 1) * COLUMN + WIDTH, (rows - 1) * ROW + HEIGHT
    return Graph(list(nodes.values()), edges, *size, cut)


def _curve(earlier: Node, later: Node) -> str:
    x, y = earlier.x + WIDTH, earlier.y + HEIGHT // 2
    to_x, to_y = later.x, later.y + HEIGHT // 2
    bend = (COLUMN - WIDTH) // 2
    return f"M{x} {y}C{x + bend} {y} {to_x - bend} {to_y} {to_x - 2} {to_y}m-5 -4l5 4l-5 4"
