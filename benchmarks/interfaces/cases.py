"""What is timed lies between a case's two yields. The second may give seconds of its own."""

import json
import random
from contextlib import nullcontext
from functools import partial

import django

import shunter
from benchmarks.interfaces.job_types import item, spawn, total
from benchmarks.work import numbered
from shunter.client.backend import using
from shunter.sdk.handles import get_batch
from tests.harness import eventually


def in_django(bench):
    return nullcontext()


def over_http(bench):
    return using(bench.site.client)


def submit(way, bench, count):
    with way(bench):
        yield
        handles = [item.submit(number=number) for number in range(count)]
        yield
        assert handles[-1].result(600) == count - 1
    bench.drain()


def submit_many(way, bench, count):
    with way(bench):
        yield
        batch = item.options(group="absent").submit_many(numbered(count))
        yield
        assert batch.cancel() == count
    bench.settle()


def run_many(way, bench, count):
    with way(bench):
        yield
        results = item.submit_many(numbered(count)).results(600)
        yield
    assert results == list(range(count))


def get(way, bench, count):
    job = item.submit(number=1)
    job.wait(600)
    with way(bench):
        yield
        results = [shunter.get(job.id).result() for _ in range(count)]
        yield
    assert results == [1] * count


def results(way, bench, count):
    id = bench.finished(count).id
    with way(bench):
        yield
        found = get_batch(id).results()
        yield
    assert len(found) == count


def api_list(bench, count):
    id = bench.finished(count).id
    yield
    found = sum(1 for _ in bench.site.client.pages("jobs", batch=id, limit=1_000))
    yield
    assert found == count


def cli_list(bench, count):
    id = bench.finished(count).id
    yield
    printed = bench.cli("list", f"--batch={id}", "--limit=0", "--json")
    yield
    assert len(json.loads(printed)) == count


def page_of_batch(bench, count):
    id = bench.finished(count).id
    yield
    page = bench.visitor.get(f"/batches/{id}/")
    yield
    assert f"{count:,}" in page


def page_submit(bench, count):
    """Each visit waits for its result."""
    yield
    pages = [bench.visitor.fill_in("/submit/item/", {"arg-number": n}) for n in range(count)]
    yield
    assert all("succeeded" in page.lower() for page in pages)


def upload(bench, count):
    first = random.randrange(10**9)  # the same rows again would be refused
    path = bench.file("csv", ["number,job.group", *(f"{first + n},absent" for n in range(count))])
    yield
    bench.cli("upload", path, "--type=item")
    yield
    [(id,)] = bench.site.sql("SELECT max(id) FROM shunter_batch")
    assert get_batch(id).cancel() == count
    bench.settle()


def export(suffix, bench, count):
    id, path = bench.finished(count).id, bench.file(suffix)
    yield
    bench.cli("export", id, "-o", path)
    yield
    assert path.stat().st_size > count


def simulate(bench, count):
    draw = random.Random(count)
    rows = (f"{n},{n + draw.random()},{draw.expovariate(1 / 15)},t{n % 7}" for n in range(count))
    path = bench.file("csv", ["id,submit,runtime,type", *rows])
    yield
    printed = bench.cli("simulate", path, "--cpus=16", "--policy=smart", "--json")
    yield
    assert json.loads(printed)[0]["jobs"] == count


def fan_in(bench, count):
    yield
    found = total.options(after=item.submit_many(numbered(count))).submit().result(600)
    yield
    assert found == sum(range(count))


def children(singly, bench, count):
    yield
    parent = spawn.submit(count=count, singly=singly)
    parent.result(600)
    bench.drain()
    yield
    succeeded = "SELECT count(*) FROM shunter_job WHERE parent_id = %s AND state = 'succeeded'"
    assert bench.site.sql(succeeded, [parent.id]) == [(count,)]


def steer(act, verb, bench, count):
    """Until the dispatcher has taken it in."""
    batch = bench.waiting(count)
    if verb == "retry":
        batch.cancel()
        bench.settle()
    yield
    act(bench, verb, batch.id)
    bench.settle()
    eventually(lambda: batch.counts["queued" if verb == "retry" else "cancelled"] == count)
    yield
    batch.cancel()
    bench.settle()


def retry_failed(bench, count):
    """Until they have failed again."""
    batch = item.submit_many({"number": number, "fail": True} for number in range(count))
    batch.wait(600)
    yield
    retried = batch.retry_failed()
    batch.wait(600)
    yield
    assert retried == count


def hosted(name, bench, count):
    yield
    yield bench.in_host_project(name, count)


STEERING = {
    "api": lambda bench, verb, id: bench.site.client.post(f"jobs/{verb}", {"batch": id}),
    "cli": lambda bench, verb, id: bench.cli(verb, f"--batch={id}"),
    "page": lambda bench, verb, id: bench.visitor.fill_in(f"/jobs/{verb}/?batch={id}", {}),
}

# Each with its small size.
CASES = {
    f"{name}-{case.__name__.replace('_', '-')}": (small, partial(case, way))
    for case, small in {submit: 5, get: 3, submit_many: 200, run_many: 200, results: 200}.items()
    for name, way in {"django": in_django, "http": over_http}.items()
}
CASES |= {
    "api-list": (200, api_list),
    "cli-list": (200, cli_list),
    "page-of-batch": (200, page_of_batch),
    "page-submit": (1, page_submit),
    "cli-upload": (200, upload),
    "cli-export-csv": (200, partial(export, "csv")),
    "cli-export-xlsx": (200, partial(export, "xlsx")),
    "cli-simulate": (200, simulate),
    "fan-in": (500, fan_in),
    "children-batch": (200, partial(children, False)),
    "children-singly": (50, partial(children, True)),
    "django-retry-failed": (50, retry_failed),
}
CASES |= {
    f"{name}-{verb}": (200, partial(steer, act, verb))
    for verb in ("cancel", "retry")
    for name, act in STEERING.items()
}
CASES |= {
    "celery-delay": (10, partial(hosted, "celery_delay")),
    "celery-chord": (10, partial(hosted, "celery_chord")),
}
if django.VERSION >= (6,):
    CASES["django-tasks"] = (10, partial(hosted, "django_tasks"))
