"""Every address, as each kind of visitor. The API and the admin are walked whole."""

import re
from io import BytesIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve

from shunter.protocol.saving import Kind
from shunter_jobs.models import Job, Token
from shunter_jobs.models.notifications import Notice
from shunter_jobs.models.uploads import Upload
from shunter_jobs.services.files import storage
from tests.pages import rows

SECRET = "only-for-the-owner"
VISITORS = ("anonymous", "other", "owner", "staff")
LOGIN = "login"

OPEN = (200, 200, 200, 200)
USERS = (LOGIN, 200, 200, 200)
OWNER_AND_STAFF = (LOGIN, 404, 200, 200)
STAFF = (LOGIN, 403, 403, 200)
ACTS = (LOGIN, 302, 302, 302)
NO_FLOWER = (LOGIN, 403, 403, 503)

TABLE = {
    "GET /": USERS,
    "GET /?search=owner": USERS,
    "GET /?batch={batch}": USERS,
    "GET /jobs/{job}/": OWNER_AND_STAFF,
    "GET /jobs/{job}/log/1/": OWNER_AND_STAFF,
    "GET /jobs/{job}/result/": OWNER_AND_STAFF,
    "POST /jobs/{waiting}/answer/{step}/": (LOGIN, 404, 302, 302),
    "GET /jobs/cancel/?ids={waiting}": USERS,
    "GET /jobs/retry/?ids={failed}": USERS,
    "GET /jobs/change/?ids={waiting}": USERS,
    "POST /jobs/cancel/?ids={waiting}": ACTS,
    "POST /jobs/retry/?ids={failed}": ACTS,
    "POST /jobs/change/?ids={waiting}": ACTS,
    "GET /?tree={job}": USERS,
    "GET /files/{file}/": OWNER_AND_STAFF,
    "GET /batches/": USERS,
    "GET /batches/{batch}/": OWNER_AND_STAFF,
    "GET /batches/{batch}/export.csv": OWNER_AND_STAFF,
    "GET /submit/": USERS,
    "GET /submit/everyday.add/": USERS,
    "GET /submit/everyday.add/?like={job}": OWNER_AND_STAFF,
    "GET /submit/everyday.invoice/": (LOGIN, 404, 404, 200),
    "POST /submit/everyday.invoice/": (LOGIN, 404, 404, 200),
    "GET /upload/": USERS,
    "GET /upload/template/?type=everyday.add&format=csv": USERS,
    "GET /upload/{upload}/?type=everyday.add": (LOGIN, 404, 200, 404),
    "GET /notifications/": USERS,
    "GET /account/": USERS,
    "POST /account/tokens/": USERS,
    "POST /account/tokens/{token}/revoke/": (LOGIN, 404, 302, 404),
    "GET /account/password/": USERS,
    "GET /login/": OPEN,
    "POST /logout/": (302, 302, 302, 302),
    "GET /reset/": OPEN,
    "GET /reset/MQ/expired/": OPEN,
    "GET /status/": USERS,
    "GET /htmx.js": OPEN,
    "GET /dashboard/": STAFF,
    "GET /dashboard/what-if/": STAFF,
    "GET /flower/": NO_FLOWER,
    "GET /flower/workers": NO_FLOWER,
    "GET /metrics": (401, 401, 401, 401),
    "GET /healthz?live": OPEN,
    "GET /admin/login/": (LOGIN, LOGIN, LOGIN, LOGIN),
}


def routes(patterns=None, prefix=""):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(each.pattern).removeprefix("^")
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, route)
        else:
            yield route


def address(route):
    return "/" + re.sub(r"\(\?P<.*?\)|<.*?>", "1", route).removesuffix("$")


@pytest.fixture
def ids(cast):
    user = cast.owner.user
    batch = rows.batch(user, name=SECRET)
    job, waiting, failed = (
        rows.job(user, state, args={"a": SECRET}, result=SECRET, batch=batch)
        for state in ("succeeded", "queued", "failed")
    )
    rows.attempt(job, SECRET)
    Notice.objects.create(owner=user, job=job, title=SECRET)
    Token.issue(user, SECRET)
    file = SimpleUploadedFile("jobs.csv", b"a\n1\n")
    return {
        "job": job.pk,
        "waiting": waiting.pk,
        "step": waiting.steps.create(key="a", kind=Kind.EVENT, name="ok", attempt=1, serial=1).pk,
        "failed": failed.pk,
        "batch": batch.pk,
        "file": storage.store(BytesIO(SECRET.encode()), len(SECRET), "a.txt", user.pk).pk,
        "token": Token.objects.get().pk,
        "upload": Upload.objects.create(owner=user, name=f"{SECRET}.csv", file=file).pk,
    }


def owners_things():
    return list(Job.objects.order_by("id").values()), Token.objects.filter(name=SECRET).count()


def test_the_table_has_every_address(ids):
    paths = [row.split()[1].format(**ids).partition("?")[0] for row in TABLE]
    own = {route for route in routes() if not route.startswith(("admin/", "api/v1/"))}
    assert own - {resolve(path).route for path in paths} == set()


@pytest.mark.parametrize("visitor", VISITORS)
def test_each_visitor_gets_what_is_theirs(cast, ids, visitor):
    client, before = getattr(cast, visitor), owners_things()
    answered = {}
    for row in TABLE:
        method, path = row.format(**ids).split()
        data = {"newest": 10**9, "job-priority": 9, "name": "new"} if method == "POST" else None
        if visitor != "anonymous":
            client.force_login(client.user)
        with transaction.atomic():
            response = getattr(client, method.lower())(path, data)
            body = response.getvalue()
            if visitor in ("anonymous", "other"):
                assert SECRET.encode() not in body, row
                assert owners_things() == before, row
            transaction.set_rollback(True)
        to_login = response.get("Location", "").startswith("/login/")
        answered[row] = LOGIN if to_login else response.status_code
    assert answered == {row: each[VISITORS.index(visitor)] for row, each in TABLE.items()}


def test_no_form_is_taken_without_its_csrf_token(cast, ids):
    client = Client(enforce_csrf_checks=True)
    client.force_login(cast.staff.user)
    for path in [row.split()[1] for row in TABLE if row.startswith("POST")] + ["/login/"]:
        assert "has expired" in client.post(path.format(**ids)).text, path


@pytest.mark.parametrize("visitor", ["anonymous", "other"])
def test_the_admin_is_closed_to_all_but_staff(cast, visitor):
    for route in [each for each in routes() if each.startswith("admin/")]:
        path = address(route).replace("/admin/1/", "/admin/shunter/")
        response = getattr(cast, visitor).get(path, follow=True)
        assert response.request["PATH_INFO"] == "/login/", route


@pytest.mark.parametrize("visitor", ["anonymous", "staff"])
def test_the_api_takes_a_token_and_never_a_session(cast, visitor):
    described = cast.anonymous.get("/api/v1/openapi.json").json()["paths"]
    assert len(described) > 10
    for path, methods in described.items():
        for method, operation in methods.items():
            is_signed = "signature" in {each["name"] for each in operation["parameters"]}
            response = getattr(cast, visitor).generic(
                method.upper(), re.sub("{.*?}", "1", path) + "?name=a&signature=a"
            )
            assert response.status_code == (403 if is_signed else 401), (method, path)
