from django.utils import timezone

from shunter_jobs.models import Job
from tests.pages import rows
from tests.pages.fixtures import confirm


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


def test_a_doubtful_deadline_is_questioned_once(owner):
    address = f"/jobs/change/?ids={rows.job(owner.user).pk}"
    asked = confirm(owner, address, {"job-deadline": "1700"}).text
    assert ('value="deadline=1700"' in asked, "Questioned" in asked) == (True, False)
    again = {"job-deadline": "1700", "job-questioned": "deadline=1700"}
    assert confirm(owner, address, again).url == "/"


def test_a_waiting_job_is_changed_within_the_users_rights(owner):
    job = rows.job(owner.user)
    address = f"/jobs/change/?ids={job.pk}&next=//elsewhere.example"
    assert "Choose something" in confirm(owner, address, {"job-urgent": "yes"}).text
    assert "a time or a duration" in confirm(owner, address, {"job-deadline": "9:00"}).text
    assert confirm(owner, address, {"job-priority": "9", "job-deadline": "2h"}).url == "/"
    job.refresh_from_db()
    assert (job.priority, job.urgent, job.deadline > timezone.now()) == (9, False, True)


def test_a_jobs_page_leads_to_its_whole_tree_and_cancels_it(admin_client, admin_user):
    root = rows.job(admin_user, "succeeded")
    child = rows.job(admin_user, "succeeded", parent=root)
    grandchild, stranger = (
        rows.job(admin_user, "queued", parent=child),
        rows.job(admin_user, "queued"),
    )
    assert f"/jobs/cancel/?tree={root.pk}&" in admin_client.get(f"/jobs/{root.pk}/").text
    listed = admin_client.get("/", {"tree": root.pk}).context
    assert [row.job for row in listed["rows"]] == [grandchild, child, root]
    assert dict(listed["tabs"])["succeeded"].count == 2
    # It was submitted after the confirmation was shown.
    admin_client.post(f"/jobs/cancel/?tree={root.pk}", {"newest": child.pk})
    assert [Job.objects.get(pk=job.pk).state for job in (grandchild, stranger)] == [
        "cancelled",
        "queued",
    ]
