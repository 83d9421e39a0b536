"""`unique` keys, as they are stored. No job runs here."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from shunter import Conflict, Forbidden, InvalidInput, job, submit
from shunter.client.backend import using
from shunter.protocol.spec import Child, Options, Ref, Submission
from shunter_jobs.models import Account, Dependency, Job
from shunter_jobs.services import control, job_types
from shunter_jobs.services.backend import DjangoBackend
from shunter_jobs.services.submission import children
from shunter_jobs.store import sql

pytestmark = pytest.mark.django_db


@job(unique="{url}", public=True)
def visit(url: str | dict[str, int], depth: int = 0) -> None:
    pass


@job(unique="{url}")
def photograph(url: str) -> None:
    pass


@pytest.fixture(autouse=True)
def _here():
    with using(DjangoBackend()):
        yield


def end(handle, state="succeeded", ago=0):
    finished_at = Now() - timedelta(seconds=ago)
    Job.objects.filter(id=handle.id).update(state=state, finished_at=finished_at)


def test_an_unfinished_job_stands_for_any_with_its_owner_type_and_key(admin_user):
    first = visit.submit("a")
    assert visit.options(priority=9, after=first).submit("a", depth=3).id == first.id
    assert not Dependency.objects.exists()
    with using(DjangoBackend(admin_user)):
        anothers = visit.submit("a")
    assert len({first.id, anothers.id, visit.submit("b").id, photograph.submit("a").id}) == 4


def test_keys_are_told_apart_by_their_whole_value():
    urls = ["", "a", "a\0", "x" * 500 + "1", "x" * 500 + "2", {"a": 1, "b": 2}]
    ids = [visit.submit(url).id for url in urls]
    assert len(set(ids)) == len(urls)
    assert [visit.submit(url).id for url in [*urls[:-1], {"b": 2, "a": 1}]] == ids


@pytest.mark.parametrize(
    ("state", "unique_for", "holds"),
    [
        ("succeeded", None, False),
        ("succeeded", "1h", True),
        ("succeeded", "1m", False),
        ("failed", "1h", False),
        ("cancelled", "1h", False),
    ],
)
def test_only_a_success_holds_its_key_and_only_for_so_long(state, unique_for, holds):
    first = visit.options(unique_for=unique_for).submit("a")
    end(first, state, ago=100)
    second = visit.submit("a")
    assert (second.id == first.id) is holds
    assert visit.submit("a").id == second.id


def test_a_job_that_is_being_stopped_takes_no_new_submission_with_it():
    end(older := visit.submit("a"), "failed")
    stopping = visit.submit("a")
    Job.objects.filter(id=stopping.id).update(state="running", cancel_requested=True)
    with pytest.raises(Conflict, match=f"beside job {stopping.id}"):
        control.retry(Job.objects.filter(id=older.id), None)
    assert visit.submit("a").id > stopping.id


def test_rows_whose_keys_are_held_take_no_room_in_the_quota(django_user_model, monkeypatch):
    job_types.register([visit.spec])
    Account.objects.create(user=(ann := django_user_model.objects.create()), waiting_quota=3)
    with using(DjangoBackend(ann)):
        for urls in "ab", "abcc":
            visit.submit_many({"url": url} for url in urls)
        monkeypatch.setattr(sql, "CHUNK", 2)
        monkeypatch.setattr(sql.chunks, "__defaults__", (2,))
        with pytest.raises(Forbidden, match="more than 3"):
            visit.submit_many({"url": url} for url in "defghijk")
    assert Job.objects.count() == 3
    assert visit.submit("z").id <= Job.objects.order_by("id")[2].pk + 3  # It stopped early.


def test_a_repeated_idempotency_key_comes_first():
    once = visit.options(idempotency_key="once")
    end(first := once.submit("a"))
    second = visit.submit("a")
    assert [once.submit("a").id, visit.submit("a").id] == [first.id, second.id]


def test_an_idempotency_key_stays_with_the_holder_that_it_was_given():
    holder, once = visit.submit("a"), visit.options(idempotency_key="once")
    assert once.submit("a", depth=2).id == holder.id
    end(holder)
    assert once.submit("a", depth=2).id == holder.id
    assert visit.options(idempotency_key="other").submit("a").id > holder.id
    Job.objects.filter(id=holder.id).delete()
    assert once.submit("a", depth=2).id > holder.id


def test_a_renamed_type_has_one_set_of_keys_under_all_its_names():
    renamed = job(visit.__wrapped__, name="call_on", aliases=[visit.name], unique="{url}")
    first = visit.submit("a")
    job_types.register([renamed.spec])
    assert renamed.submit("a").id == submit(visit.name, {"url": "a"}).id == first.id
    end(older := renamed.submit("b"), "failed")
    holder = submit(visit.name, {"url": "b"})
    with pytest.raises(Conflict, match=f"beside job {holder.id}"):
        control.retry(Job.objects.filter(id=older.id), None)


def test_a_batch_leaves_out_the_jobs_whose_keys_are_held():
    visit.submit("a")
    batch = visit.submit_many({"url": url, "depth": n} for n, url in enumerate("abcb"))
    assert sum(batch.counts.values()) == 2
    ids = {job.args["url"]: job.pk for job in Job.objects.all()}
    assert DjangoBackend().stand_ins(batch.id) == {0: ids["a"], 3: ids["b"]}
    assert [job.args["depth"] for job in Job.objects.filter(batch=batch.id).order_by("id")] == [
        1,
        2,
    ]


def test_children_with_one_key_are_one_job_for_which_their_siblings_wait():
    def child(url, depth, *siblings):
        options = Options(after=tuple(Ref("sibling", place) for place in siblings))
        arguments = visit.signature.encode({"url": url, "depth": depth})
        made = Submission(type=visit.name, arguments=[arguments], options=options, spec=visit.spec)
        return Child(made, False)

    parent, older = visit.submit("root"), visit.submit("a")
    submitted = [child("root", 1), child("a", 1), child("b", 1), child("b", 2), child("c", 1, 1, 3)]
    children.submit(parent.id, submitted)
    b, c = Job.objects.filter(parent=parent.id).order_by("id")
    assert b.args == {"url": "b", "depth": 1}
    assert [link.parent_id for link in c.dependencies.order_by("id")] == [older.id, b.pk]


def test_a_retry_takes_the_key_back_but_never_runs_beside_its_holder():
    end(first := visit.submit("a"), "failed")
    second = visit.submit("a")
    with pytest.raises(Conflict, match=f"beside job {second.id}"):
        control.retry(Job.objects.all(), None)
    end(second, "failed")
    assert control.retry(Job.objects.all(), None) == 1
    assert visit.submit("a").id == first.id


@pytest.mark.parametrize(
    ("options", "message"),
    [({"unique": "{page}"}, "no argument 'page'"), ({"unique": True}, "Name the arguments")],
)
def test_a_bad_key_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        visit.options(**options).submit("a")


def test_unique_for_needs_a_key():
    with pytest.raises(InvalidInput, match="Give the key too"):
        job(lambda: None, name="keyless").options(unique_for="1h").submit()


@pytest.mark.django_db(transaction=True)
def test_concurrent_submissions_in_any_order_store_each_key_once(monkeypatch):
    monkeypatch.setattr(sql, "CHUNK", 20)
    monkeypatch.setattr(sql.chunks, "__defaults__", (20,))
    urls, together = [f"page {number}" for number in range(60)], Barrier(6)

    def submit_all(seed):
        mine = random.Random(seed).sample(urls, len(urls))
        with using(DjangoBackend()):
            together.wait()
            if seed % 2:
                visit.submit_many({"url": url, "depth": seed} for url in mine)
            ids = {url: visit.submit(url, seed).id for url in mine}
        connection.close()
        return ids

    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(submit_all, range(6))
    assert others == [first] * 5
    assert Job.objects.count() == len(urls)


@pytest.mark.django_db(transaction=True)
def test_an_open_transaction_holds_up_no_other_key():
    def elsewhere(url):
        with using(DjangoBackend()):
            sql.run("SET lock_timeout = '20s'")
            number = visit.submit(url).id
        connection.close()
        return number

    held = visit.submit("held")
    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        visit.submit("held"), visit.submit("new")
        assert pool.submit(elsewhere, "held").result() == held.id
        assert pool.submit(elsewhere, "other").result() > held.id
