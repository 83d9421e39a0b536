from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from shunter.errors import InvalidInput
from shunter.spec import Submission
from shunter_jobs.models import Dependency, Grant, Job
from shunter_jobs.pages import batches, listing
from shunter_jobs.submission import submit
from tests.pages import rows


def shown(client, query):
    """The ids on each page, following the links."""
    pages, cursor = [], ""
    while cursor is not None:
        context = client.get("/", {**query, "cursor": cursor}).context
        pages.append([row.job.pk for row in context["rows"]])
        cursor = context["following"]
    return pages


def confirm(client, address, data=None):
    return client.post(address, {"newest": client.get(address).context["newest"], **(data or {})})


def test_pages_hold_each_job_once_and_counts_are_capped(owner, monkeypatch):
    monkeypatch.setattr(listing, "MOST_COUNTED", 55)
    ids = [rows.job(owner.user).pk for _ in range(60)][::-1]
    rows.job(owner.user, "failed")
    assert shown(owner, {"state": "queued"}) == [ids[:50], ids[50:]]
    tabs = {state: str(count) for state, count in owner.get("/").context["tabs"]}
    assert (tabs["queued"], tabs["failed"], tabs["new"]) == ("55+", "1", "0")


def test_a_search_reads_a_stretch_at_a_time_and_misses_nothing(owner, monkeypatch):
    monkeypatch.setattr("shunter_jobs.filters.MOST_SEARCHED", 4)
    ids = [rows.job(owner.user, args={"a": "Needle" * (n % 3 == 0)}).pk for n in range(10)]
    assert shown(owner, {"search": "needle"}) == [[ids[9], ids[6]], [ids[3]], [ids[0]]]
    assert "Search older jobs" in owner.get("/?search=nothing").text
    assert owner.get("/", {"search": f"#{ids[0]}"}).url == f"/jobs/{ids[0]}/"

    Job.objects.filter(id__lt=ids[8]).update(created_at=timezone.now() - timedelta(days=2))
    assert shown(owner, {"since": "1d"}) == [[ids[9], ids[8]]]


def test_a_bulk_action_states_its_count_and_spares_later_jobs(owner):
    for state in ("queued", "new", "succeeded"):
        rows.job(owner.user, state)
    rows.job(owner.user, type="everyday.echo")
    asked = owner.get("/jobs/cancel/?type=everyday.add")
    assert "Cancel 2 jobs?" in asked.text
    rows.job(owner.user)
    data = {"newest": asked.context["newest"]}
    assert (
        "Cancelled 2 jobs." in owner.post("/jobs/cancel/?type=everyday.add", data, follow=True).text
    )
    states = list(Job.objects.order_by("id").values_list("state", flat=True))
    assert states == ["cancelled", "cancelled", "succeeded", "queued", "queued"]


def test_a_list_of_given_jobs_acts_on_no_others(owner):
    first, second, _ = (rows.job(owner.user).pk for _ in range(3))
    assert f'name="among" value="{first},{second}"' in owner.get(f"/?ids={first},{second}").text
    assert "Cancel 2 jobs?" in owner.get(f"/jobs/cancel/?among={first},{second}").text
    assert "Cancel 1 job?" in owner.get(f"/jobs/cancel/?among={first},{second}&ids={first}").text


def test_a_waiting_job_is_changed_within_the_users_rights(owner):
    job = rows.job(owner.user)
    address = f"/jobs/change/?ids={job.pk}&next=//elsewhere.example"
    assert "Choose something" in confirm(owner, address, {"job-urgent": "yes"}).text
    assert "a time or a duration" in confirm(owner, address, {"job-deadline": "9:00"}).text
    assert confirm(owner, address, {"job-priority": "9", "job-deadline": "2h"}).url == "/"
    job.refresh_from_db()
    assert (job.priority, job.urgent, job.deadline > timezone.now()) == (9, False, True)


@pytest.mark.parametrize(
    ("state", "live"), [("queued", True), ("rejected", True), ("failed", False)]
)
def test_a_job_is_refreshed_until_it_ends(owner, state, live):
    part = owner.get(f"/jobs/{rows.job(owner.user, state).pk}/", headers={"HX-Request": "true"})
    assert ("data-every" in part.text, "<html" in part.text) == (live, False)


def test_the_timeline_runs_from_the_past_into_the_forecast(owner):
    job = rows.running(owner.user, deadline=timezone.now() + timedelta(minutes=5))
    rows.attempt(job)
    Grant.objects.update(granted_at=timezone.now())
    rows.lead(seconds={job.type: 600})
    events = owner.get(f"/jobs/{job.pk}/").context["timeline"]
    assert [(event.title, event.tone) for event in events] == [
        ("Submitted", ""),
        ("Started", "running"),
        ("Raised an error", "failed"),
        ("Started", "running"),
        ("Deadline", "warn"),
        ("Expected to finish", ""),
    ]


def test_a_long_log_shows_its_end_and_downloads_whole(owner):
    job = rows.job(owner.user, "failed")
    text = "first line\n" + "." * 60_000 + "\x1b[31mlast line"
    rows.attempt(job)
    job.log.update(text=text)
    page = owner.get(f"/jobs/{job.pk}/").text
    assert ("first line" in page, ".last line" in page) == (False, True)
    download = owner.get(f"/jobs/{job.pk}/log/1/")
    assert (download.text, download["Content-Disposition"][:10]) == (text, "attachment")


def test_the_graph_is_bounded_and_hides_the_jobs_of_others(cast):
    user = cast.owner.user
    source, job, hidden = rows.batch(user), rows.job(user), rows.job(cast.other.user)
    Dependency.objects.create(job=job, parent_batch=source, must_succeed=True)
    Dependency.objects.create(job=job, parent=hidden, must_succeed=True)
    for _ in range(9):
        Dependency.objects.create(job=rows.job(user, "new"), parent=job, must_succeed=False)
    graph = cast.owner.get(f"/jobs/{job.pk}/").context["graph"]
    assert [node.key for node in graph.nodes[:2]] == [("batch", source.pk), ("job", job.pk)]
    assert (len(graph.nodes), len(graph.edges), graph.cut) == (8, 7, True)


def test_a_batch_shows_its_progress_and_retries_only_its_failures(owner):
    batch = rows.batch(owner.user, "succeeded", "failed", "cancelled")
    running = rows.running(owner.user, batch=batch)
    batch.total += 1
    batch.save()
    rows.job(owner.user, "failed")
    rows.lead(seconds={running.type: 630})
    page = owner.get(f"/batches/{batch.pk}/")
    assert page.context["progress"].percent == 75
    assert ">in 10m<" in page.text
    confirm(owner, f"/jobs/retry/?batch={batch.pk}&state=failed")
    assert Job.objects.filter(state="new").count() == 1


def test_the_list_of_batches_counts_within_a_budget(owner, monkeypatch):
    monkeypatch.setattr(batches, "MOST_COUNTED", 3)
    rows.batch(owner.user, "queued", "failed")
    rows.batch(owner.user, "failed", "failed", finished_at=timezone.now())
    assert [bool(counted) for _, counted in owner.get("/batches/").context["rows"]] == [False, True]


def test_counts_under_a_type_read_only_its_newest_jobs(owner, monkeypatch):
    def tabs():
        shown = owner.get("/?type=everyday.add").context["tabs"]
        return {state: str(count) for state, count in shown if count and count.count}

    for state in ("failed", "queued", "queued"):
        rows.job(owner.user, state)
    assert tabs() == {"queued": "2", "failed": "1"}
    monkeypatch.setattr("shunter_jobs.filters.MOST_SEARCHED", 2)
    assert tabs() == {"queued": "2+"}


def test_deep_arguments_are_refused_and_one_already_stored_leaves_the_list_up(owner):
    deep = "[" * 250 + "]" * 250
    run = Submission(type="everyday.echo", arguments=[msgspec.Raw(f'{{"value":{deep}}}')])
    with pytest.raises(InvalidInput, match="64 levels"):
        submit(run, owner.user)
    stored = rows.job(owner.user, args={"value": msgspec.json.decode(deep)})
    assert shown(owner, {}) == [[stored.pk]]
