"""What holds for all pages: text stays text, queries are few, and bad input gets a page."""

from urllib.parse import quote

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import include, path

from shunter.protocol.spec import TypeSpec
from shunter_jobs.models import Dependency, Job, Token
from shunter_jobs.models.notifications import Notice
from shunter_jobs.services import job_types
from shunter_jobs.web.pages import listing
from tests.pages import rows

MARKUP = "\"'><blink x=1>"

urlpatterns = [path("tools/queue/", include("shunter_jobs.urls"))]


class World:
    """One of everything, each named with `text`. It can grow."""

    def __init__(self, user, text):
        self.user, self.text = user, text
        self.batch = rows.batch(user, name=text)
        self.fields = {"type": text, "args": {text: text, "items": [text]}, "batch": self.batch}
        self.failed = rows.job(user, "failed", error=text, reason=text, **self.fields)
        self.done = rows.job(user, "succeeded", result={text: text}, **self.fields)
        self.running = rows.running(user, text, group=text, **self.fields)
        choice = {"enum": [text], "description": text, "default": text}
        schema = {"properties": {text: choice, "free": {"type": "string", "default": text}}}
        doc = f"{text}\n\n{text}"
        job_types.register([TypeSpec(name=text, schema=schema, doc=doc, public=True)])
        rows.lead()
        self.grow()

    def grow(self):
        user, text = self.user, self.text
        rows.attempt(self.failed, text)
        rows.running(user, text, **self.fields)
        rows.job(user, "failed", error=text, **self.fields)
        child = rows.job(user, "rejected", reason=text, parent=self.done, **self.fields)
        Dependency.objects.create(job=child, parent=self.done, must_succeed=True)
        rows.batch(user, "queued", name=text)
        Notice.objects.create(owner=user, job=child, label="failed", title=text, detail=text)
        Token.issue(user, text)

    @property
    def paths(self):
        text = quote(self.text)
        return [
            "/",
            f"/?search={text}&type={text}",
            *(f"/jobs/{job.pk}/" for job in (self.failed, self.done, self.running)),
            *(f"/jobs/{action}/?next=/{text}" for action in ("cancel", "retry", "change")),
            "/batches/",
            f"/batches/{self.batch.pk}/",
            "/submit/",
            f"/submit/{text}/?like={self.done.pk}",
            "/notifications/",
            "/account/",
        ]


def test_markup_stays_text(owner):
    for each in [*World(owner.user, MARKUP).paths, f"/?state={MARKUP}", f"/?group={MARKUP}"]:
        text = owner.get(each).text
        assert "&lt;blink" in text, each
        assert "<blink" not in text, each


@pytest.mark.parametrize("visitor", ["owner", "staff"])
def test_queries_do_not_grow_with_the_rows(cast, visitor):
    world = World(cast.owner.user, "plain")

    def counts():
        found = {}
        for each in world.paths:
            with CaptureQueriesContext(connection) as queries:
                assert getattr(cast, visitor).get(each).status_code == 200
            found[each] = len(queries)
        return found

    counts()  # The first look at a notice writes.
    few = counts()
    for _ in range(8):
        world.grow()
    assert counts() == few
    assert max(few.values()) <= 30


def test_pages_work_under_a_prefix_in_a_plain_project(owner, settings):
    settings.ROOT_URLCONF = __name__
    settings.LOGIN_URL = "https://sso.example.com/"
    settings.USE_THOUSAND_SEPARATOR = True
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if each.startswith("django.")]
    owner.handler.load_middleware()
    for each in World(owner.user, "plain").paths:
        response = owner.get(f"/tools/queue{each}")
        assert response.status_code == 200, each
        assert 'href="/jobs' not in response.text

    rows.job(owner.user, id=987_654_321)
    for headers in ({}, {"HX-Request": "true"}):
        assert 'value="987654321"' in owner.get("/tools/queue/", headers=headers).text

    owner.logout()
    for each in ("", "login/", "reset/"):
        assert owner.get(f"/tools/queue/{each}").url.startswith(settings.LOGIN_URL)


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/?state=faild", 400, "Did you mean"),
        ("/?cursor=x", 400, "not a cursor"),
        ("/?search=%00", 400, "printable"),
        ("/?since=whenever", 400, "since"),
        (f"/jobs/{10**30}/", 404, "There is no job"),
        ("/submit/%00/", 404, "no job type"),
        ("/submit/everyday.add/?like=x", 404, "There is no job"),
        ("/nowhere", 404, "no page at this address"),
    ],
)
def test_a_bad_address_says_what_is_wrong(owner, address, status, words):
    response = owner.get(address)
    assert (response.status_code, words in response.text) == (status, True)


def test_a_fault_gets_a_page_that_needs_no_database(owner):
    owner.raise_request_exception = False
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE shunter_leader RENAME TO gone")
    response = owner.get("/")
    assert (response.status_code, "Something went wrong" in response.text) == (500, True)


def test_a_list_shows_the_start_of_any_arguments(owner):
    tail = {"ü\n": [-1.5e-7, True, None, {"é": '\\"\x01😀'}], "n": 10**40}
    for shift in range(listing.PREVIEW - 120, listing.PREVIEW):
        rows.job(owner.user, args={"pad": "x" * shift, **tail})
    found, _ = listing.page(Job.objects.all(), None, limit=200)
    assert [row.job.args["pad"][0] for row in found] == ["x"] * 120


def test_a_banner_shows_while_no_dispatcher_leads(owner):
    assert "No dispatcher is running" in owner.get("/batches/").text
    rows.lead()
    assert "No dispatcher is running" not in owner.get("/status/").text


def test_a_refresh_after_signing_out_reloads_the_page(cast):
    assert cast.anonymous.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
