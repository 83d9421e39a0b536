import json
from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from shunter.errors import InvalidInput
from shunter.protocol.spec import Submission
from shunter_jobs.models import Job
from shunter_jobs.queries.previews import in_a_line
from shunter_jobs.services.submission import submit
from shunter_jobs.store import arrivals, sql
from shunter_jobs.web.pages import listing
from tests.pages import rows


def shown(client, query):
    """The ids on each page, following the links."""
    pages, cursor = [], ""
    while cursor is not None:
        context = client.get("/", {**query, "cursor": cursor}).context
        pages.append([row.job.pk for row in context["rows"]])
        cursor = context["following"]
    return pages


def test_pages_hold_each_job_once_and_counts_are_capped(owner, monkeypatch):
    monkeypatch.setattr(listing, "MOST_COUNTED", 55)
    ids = [rows.job(owner.user).pk for _ in range(60)][::-1]
    rows.job(owner.user, "failed")
    assert shown(owner, {"state": "queued"}) == [ids[:50], ids[50:]]
    tabs = {state: str(count) for state, count in owner.get("/").context["tabs"]}
    assert (tabs["queued"], tabs["failed"], tabs["new"]) == ("55+", "1", "0")


def test_a_search_reads_a_stretch_at_a_time_and_misses_nothing(owner, narrow_window):
    narrow_window(4)
    ids = [rows.job(owner.user, args={"a": "Needle" * (n % 3 == 0)}).pk for n in range(10)]
    assert shown(owner, {"search": "needle"}) == [[ids[9], ids[6]], [ids[3]], [ids[0]]]
    assert "Search older jobs" in owner.get("/?search=nothing").text
    assert owner.get("/", {"search": f"#{ids[0]}"}).url == f"/jobs/{ids[0]}/"

    Job.objects.filter(id__lt=ids[8]).update(created_at=timezone.now() - timedelta(days=2))
    assert shown(owner, {"since": "1d"}) == [[ids[9], ids[8]]]


def test_counts_under_a_type_read_only_its_newest_jobs(owner, narrow_window):
    def tabs():
        shown = owner.get("/?type=everyday.add").context["tabs"]
        return {state: str(count) for state, count in shown if count and count.count}

    for state in ("failed", "queued", "queued"):
        rows.job(owner.user, state)
    assert tabs() == {"queued": "2", "failed": "1"}
    narrow_window(2)
    assert tabs() == {"queued": "2+"}


def test_deep_arguments_are_refused_and_one_already_stored_leaves_the_list_up(owner):
    deep = "[" * 250 + "]" * 250
    run = Submission(type="everyday.echo", arguments=[msgspec.Raw(f'{{"value":{deep}}}')])
    with pytest.raises(InvalidInput, match="64 levels"):
        submit(run, owner.user)
    stored = rows.job(owner.user, args={"value": msgspec.json.decode(deep)})
    assert shown(owner, {}) == [[stored.pk]]


def test_two_filters_are_searched_along_the_one_with_fewer_jobs(cast, narrow_window):
    narrow_window(3)
    rare_type = rows.job(cast.owner.user, type="everyday.echo")
    rare_owner = rows.job(cast.other.user)
    for _ in range(6):
        rows.job(cast.owner.user)
    assert shown(cast.owner, {"type": "everyday.echo"}) == [[rare_type.pk]]
    assert shown(cast.other, {"type": "everyday.add"}) == [[rare_owner.pk]]


@pytest.mark.parametrize("escaped", [False, True])
def test_a_search_finds_what_the_list_prints(owner, escaped):
    file = {"$file": "0" * 32, "name": "a (1).txt", "size": 1}
    args = {"n": 1, "tag": "Zoë Smith", "tags": ["x", "y"], "in": {"on": True}, "doc": file}
    job = rows.job(owner.user, "failed", args=args, error="OSError: the disk\nis full")
    rows.job(owner.user, args={"n": 12, "tag": "Bob", "other": "Zoë"})
    sql.run(
        "UPDATE shunter_job SET args = %(args)s WHERE id = %(id)s",
        args=json.dumps(args, ensure_ascii=escaped),
        id=job.pk,
    )
    for search in ("tag=Zoë", "n=1", in_a_line(args), "full disk", "disk is", "oserror"):
        assert shown(owner, {"search": search}) == [[job.pk]], search
    for search in ("disk empty", "n=Zoë", "tag=(", "tag=\\"):
        assert shown(owner, {"search": search}) == [[]], search


def test_the_type_filter_has_the_types_of_ones_own_jobs(cast):
    rows.job(cast.owner.user, type="submitted.by.a.parent")
    rows.job(cast.other.user, type="of.another.user")
    arrivals.count_submitted()
    page = cast.owner.get("/?state=failed").text
    assert ("submitted.by.a.parent" in page, "of.another.user" in page) == (True, False)


@pytest.mark.parametrize("address", ["/", "/batches/"])
def test_a_list_says_that_a_descendant_failed_or_that_it_could_not_look(
    owner, monkeypatch, address
):
    parent = rows.batch(owner.user, "succeeded").jobs.get()
    children = [rows.job(None, "succeeded", parent=parent) for _ in range(3)]
    assert "follow-up" not in owner.get(address).text
    rows.job(None, "failed", parent=children[-1])
    assert "1 follow-up job failed" in owner.get(address).text
    monkeypatch.setattr(listing, "MOST_DESCENDANTS", 1)
    assert "2+ follow-up jobs<" in owner.get(address).text
