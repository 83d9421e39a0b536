import html
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from pydantic import Field, NaiveDatetime

from shunter import File, job
from shunter_jobs.models import Account, Job, JobType, Token, WorkerGroup
from shunter_jobs.models.notifications import Watch
from shunter_jobs.services import job_types
from shunter_scheduler.estimates import Declared, Estimator, Sample

ADDRESS = "/submit/forms/report/"
SENT = {
    "visit": "one",
    "arg-code": "007",
    "arg-day": "2027-01-31",
    "arg-amount": "0.10",
    "arg-rows": "10",
    "arg-region": "eu",
    "arg-charts": "on",
    "arg-note": "none",
}
REQUIRED = {"code": "007", "day": "2027-01-31", "amount": "0.10"}


@job(name="forms/report", public=True, estimate="10m")
def report(
    code: str,
    day: date,
    amount: Decimal,
    rows: Annotated[int, Field(ge=1)] = 10,
    region: Literal["eu", "us"] = "eu",
    charts: bool = True,
    note: str | None = "none",
    tags: list[int] | None = None,
    sure: bool | None = None,
):
    """Build the report."""


@job(name="forms/count", public=True)
def count(text: File, more: list[File] | None = None): ...


@pytest.fixture(autouse=True)
def announced(cast):
    job_types.register([report.spec, count.spec])


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ({}, {}),
        ({"arg-code": " two\r\nlines "}, {"code": " two\nlines "}),
        ({"arg-rows": "12", "arg-region": "us"}, {"rows": 12, "region": "us"}),
        ({"arg-rows": ""}, {}),
        ({"arg-charts": ""}, {"charts": False}),
        ({"arg-note": ""}, {"note": None}),
        ({"arg-tags": "1, 2", "arg-sure": "false"}, {"tags": [1, 2], "sure": False}),
    ],
)
def test_what_is_typed_arrives_and_can_be_copied_to_a_new_form(owner, typed, stored):
    response = owner.post(ADDRESS, SENT | typed)
    made = Job.objects.get()
    assert (response.url, made.args) == (f"/jobs/{made.pk}/", REQUIRED | stored)

    form = owner.get(ADDRESS, {"like": made.pk}).context["arguments"]
    owner.post(ADDRESS, {field.html_name: field.value() for field in form})
    assert Job.objects.latest("id").args == made.args
    assert Job.objects.count() == 2


def test_a_file_is_stored_once_and_linked_from_the_job(owner):
    assert owner.post("/submit/forms/count/").context["arguments"].errors.keys() == {"text"}
    for content in (b"other", b"words", b"words"):
        sent = {"visit": "one", "arg-text": SimpleUploadedFile("a.txt", content)}
        page = owner.post("/submit/forms/count/", sent, follow=True)
    link = re.search(r"/files/\w+/", page.text)[0]
    assert (owner.get(link).getvalue(), Job.objects.count()) == (b"words", 2)


def test_each_fault_is_told_beside_its_field(owner):
    faults = {"arg-code": "", "arg-day": "01/02/2027", "arg-rows": "0", "job-deadline": "soon"}
    context = owner.post(ADDRESS, SENT | faults).context
    assert context["arguments"].errors.keys() == {"code", "day", "rows"}
    assert context["options"].errors.keys() == {"deadline"}
    assert not Job.objects.exists()


def test_a_form_sent_twice_is_one_job_with_one_watch(owner):
    sent = SENT | {"job-notify": "on"}
    assert owner.post(ADDRESS, sent).url == owner.post(ADDRESS, sent).url
    owner.post(ADDRESS, SENT | {"arg-rows": "11"})
    assert (Job.objects.count(), Watch.objects.count()) == (2, 1)


@pytest.mark.parametrize(("visitor", "stored"), [("owner", (False, "")), ("staff", (True, "gpu"))])
def test_urgency_and_groups_need_permission(cast, visitor, stored):
    WorkerGroup.objects.create(name="gpu")
    getattr(cast, visitor).post(ADDRESS, SENT | {"job-urgent": "on", "job-group": "gpu"})
    assert Job.objects.values_list("urgent", "group").get() == stored


def test_a_user_with_a_cap_is_offered_no_higher_priority(owner):
    Account.objects.create(user=owner.user, priority_cap=3)
    field = owner.get("/submit/everyday.add/").context["options"]["priority"]
    assert (field.initial, [value for value, _ in field.field.choices]) == (3, ["3", "2", "1"])


def test_a_full_quota_keeps_what_was_typed(owner):
    Account.objects.create(user=owner.user, waiting_quota=0)
    text = owner.post(ADDRESS, SENT).text
    assert ("raise your quota" in text, "007" in text, Job.objects.count()) == (True, True, 0)


def test_times_are_typed_and_shown_in_the_users_zone(owner):
    owner.post("/account/", {"time_zone": "Asia/Tokyo"})
    page = owner.post(ADDRESS, SENT | {"job-deadline": "2090-01-31 09:00"}, follow=True)
    assert Job.objects.get().deadline == datetime(2090, 1, 31, tzinfo=UTC)
    assert "31 Jan 2090, 09:00" in page.text


def test_the_expected_time_is_declared_and_then_learned(owner):
    assert "about 10m" in owner.get(ADDRESS).text
    estimator = Estimator()
    for _ in range(30):
        estimator.observe(report.name, Sample(1, 120, 2**30, 1, Declared(600), True))
    JobType.objects.filter(name=report.name).update(learned=estimator.changed()[report.name])
    text = owner.get(ADDRESS).text
    assert ("about 2m" in text, "about 1 GiB" in text) == (True, True)


@job(name="forms/remind", public=True)
def remind(
    at: datetime,
    also: list[datetime] | None = None,
    wall: NaiveDatetime | None = None,
    every: timedelta = timedelta(minutes=30),
): ...


def test_a_time_argument_is_in_the_users_zone_unless_it_names_or_forbids_one(owner):
    job_types.register([remind.spec])
    Account.objects.create(user=owner.user, time_zone="Asia/Kolkata")
    typed = {
        "at": "2090-01-31 09:00",
        "also": "2090-02-01, 2090-02-01 09:00Z",
        "wall": "2090-03-01",
    }
    owner.post("/submit/forms/remind/", {f"arg-{name}": text for name, text in typed.items()})
    token = Token.issue(owner.user, "test")
    body = {"type": remind.name, "text": typed}
    owner.post("/api/v1/jobs", body, "application/json", HTTP_AUTHORIZATION=f"Bearer {token}")
    expected = {
        "at": "2090-01-31T09:00:00+05:30",
        "also": ["2090-02-01T00:00:00+05:30", "2090-02-01T09:00:00+00:00"],
        "wall": "2090-03-01T00:00:00",
    }
    assert list(Job.objects.values_list("args", flat=True)) == [expected] * 2


def test_a_duration_is_prefilled_as_people_type_it(owner):
    job_types.register([remind.spec])
    address = "/submit/forms/remind/"
    assert 'value="30m"' in owner.get(address).text
    owner.post(address, {"arg-at": "2090-01-31", "arg-every": "1d 1.5s"})
    assert 'value="86401.5s"' in owner.get(address, {"like": Job.objects.get().pk}).text


def ticked(page):
    found = re.findall(r'name="([\w-]+-kept)" value="(.*?)" checked', page.text)
    return {name: html.unescape(value) for name, value in found}


def test_files_outlast_an_error_and_are_copied_with_the_options(owner):
    address = "/submit/forms/count/"
    files = [SimpleUploadedFile(name, b"words") for name in ("a.txt", "b.txt", "c.txt")]
    page = owner.post(address, {"arg-text": files[0], "arg-more": files[1:], "job-deadline": "x"})
    owner.post(address, ticked(page) | {"job-priority": "9", "job-deadline": "2h"})
    first = Job.objects.get()
    assert [each["name"] for each in (first.args["text"], *first.args["more"])] == [
        file.name for file in files
    ]

    Job.objects.update(other_options=first.other_options | {"retries": 3})
    page = owner.get(address, {"like": first.pk})
    options = {field.html_name: field.value() or "" for field in page.context["options"]}
    owner.post(f"{address}?like={first.pk}", ticked(page) | options)
    copy = Job.objects.latest("id")
    assert (copy.args, copy.priority) == (first.args, 9)
    assert (copy.pk != first.pk, copy.options.deadline, copy.options.retries) == (True, 7200, 3)


def test_a_kept_file_must_be_the_users_own(cast):
    address, file = "/submit/forms/count/", SimpleUploadedFile("a.txt", b"words")
    page = cast.owner.post(address, {"arg-text": file, "job-deadline": "x"})
    assert "There is no file" in cast.other.post(address, ticked(page)).text


def test_a_doubtful_time_is_questioned_until_it_is_sent_again(owner):
    page = owner.post(ADDRESS, SENT | {"job-deadline": "1700"})
    assert "1700 is read as seconds" in page.text
    confirming = SENT | {"job-questioned": page.context["options"]["questioned"].value()}
    assert "in the past" in owner.post(ADDRESS, confirming | {"job-deadline": "2020-01-01"}).text
    assert not Job.objects.exists()
    owner.post(ADDRESS, confirming | {"job-deadline": "1700"})
    assert Job.objects.get().options.deadline == 1700
