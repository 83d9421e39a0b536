"""Using an installation until it holds every kind of stored thing."""

import json
from unittest import mock

from django.apps import apps
from django.contrib.auth.models import Group, Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from shunter import File
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from shunter.protocol.states import State
from shunter_jobs import models
from tests.harness import eventually
from tests.releases.asking import ask, celery_results, start_worker
from tests.releases.saving_workload import approve, resume
from tests.releases.workload import add, divide, shout, split, stumble, total

ROWS = "a,b,note\n1,2,first\nmany,3,bad\n007,4,naïve\n"
LOCAL = {"host": "localhost"}
FAR_OFF = "2999-01-01T00:00Z"

# Sent again after the upgrade, each must give what it gave before, and store nothing new.
REPEATED = [
    ("jobs", json.dumps({"type": "add", "args": {"a": 7}, "options": {"idempotency_key": "7"}})),
    (
        "batches",
        json.dumps({"type": "add", "args": [{"a": 8}], "options": {"idempotency_key": "8"}}),
    ),
    ("uploads?type=add&name=rows.csv&skip_bad=true&notify=true", ROWS),
    ("files?name=unused.txt", "No job names this."),
]


def fill(site):
    """Returns what later versions must find. Only the site is left running."""
    tokens = _add_users(site)
    site.token = tokens["operator"]
    operator = Client(headers=LOCAL)
    operator.force_login(User.objects.get(username="operator"))
    site.web()
    dispatcher = site.dispatcher()
    options = {"memory": "256MiB", "release": "r1"}
    worker = start_worker(site, name="first", **options)
    models.JobType.objects.get(name="shout").user_groups.add(Group.objects.get())
    analyst = HttpBackend(site.url, tokens["analyst"])

    with using(analyst):
        _leave_only_totals(operator)
        _finish_some(site, tokens["analyst"])
        lost = _hanging(stumble.options(preemptible=True).submit(["hang", "hang"]))
        add.options(urgent=True).submit(a=1).wait()
        eventually(lambda: len(lost.info()["attempts"]) == 1)
        _hanging(lost)
        worker.kill()
        worker = start_worker(site, name="second", **options)
        lost.wait()
        pages = _use_the_pages(operator)
        waiting, interrupted = _save_some_progress()
        then = _leave_some_unfinished(site)
        eventually(lambda: _is_all_saved(site), 60)
        dispatcher.kill()
        worker.kill()
        # No dispatcher has seen these.
        then[add.submit(a=40, b=2).id] = 42
        waiting.send("answer", "yes")
        analyst.post(f"jobs/{interrupted.id}/retry")
        then |= {waiting.id: [11, "yes"], interrupted.id: {"page": 7}}
    grant = models.Grant.objects.get()  # Its worker died while it reported children.
    models.ChildSlice.objects.create(
        job_id=grant.job_ids[0], grant_id=grant.pk, position=0, data=b"["
    )
    site.client.post("pause", {"type": "split"})
    operator.logout()

    # No trace of this machine, and a lease that has ended by any clock.
    models.Worker.objects.update(host="host")
    models.Leader.objects.update(holder="host", expires_at="2000-01-01T00:00Z")
    empty = [
        each for each in apps.get_app_config("shunter").get_models() if not each.objects.exists()
    ]
    assert not empty, f"Store some of these too: {empty}"
    assert set(models.Job.objects.values_list("state", flat=True)) == set(State)
    return {
        "password": site.password,
        "tokens": tokens,
        "api": [
            {
                "user": name,
                "path": path,
                "body": body,
                "answer": ask(site, tokens[name], path, body),
            }
            for name, path, body in _requests()
        ],
        "pages": pages,
        "celery": celery_results(site, ["quotient", "by-zero", "waiting"]),
        "results_to_come": then,
    }


def _add_users(site):
    User.objects.create_superuser("operator", password=site.password)
    analyst = User.objects.create_user("analyst", password=site.password)
    team = analyst.groups.create(name="analysts")
    team.permissions.set(Permission.objects.filter(codename__startswith="submit_"))
    models.GroupQuota.objects.create(group=team, waiting_quota=600)
    models.Account.objects.create(user=analyst, time_zone="Asia/Tokyo", waiting_quota=500)
    tokens = {}
    for user in User.objects.all():
        with mock.patch("secrets.token_urlsafe", return_value=f"{site.password}-{user}"):
            tokens[user.username] = models.Token.issue(user, "scripts")
    return tokens


def _send(client, path, **fields):
    response = client.post(path, fields)
    assert response.status_code == 302, response.content.decode()
    return response.url


def _leave_only_totals(operator):
    """Of these jobs, retention leaves nothing but their share of the history."""
    add.options(deadline="1h").submit_many({"a": a} for a in range(12)).wait()
    page = "/admin/shunter/config/1/change/"
    config = {"policy": "weighted", "w1": 2, "w2": 3, "w3": 0.5, "waiting_quota": 1234}
    _send(operator, page, **config, retention_days=0, confirm_deletion="0.0")
    eventually(lambda: not models.Job.objects.exists(), 60)
    _send(operator, page, **config, retention_days=36_500)


def _finish_some(site, token):
    for path, body in REPEATED:
        ask(site, token, path, body)
    add.options(priority=9, deadline="1h", memory="20MiB", cpus=0.5, notify=True).submit(20, 22)
    shout.submit(File.new("größe.txt", "quiet"), "2027-01-31")
    total.options(after=split.submit().tree).submit()
    add.options(unique="sum:{a}").submit_many({"a": a} for a in (6, 6, 3))
    stumble.options(retries=1, retry_on=ValueError, timeout="10m").submit(["raise", "retry", "die"])
    stumble.options(size=1000).submit(["swell"] * 9)
    failed = stumble.options(rerun_if_lost=False, notify=True).submit(["raise"])
    total.options(after=failed).submit()
    total.options(after_finished=failed).submit()
    add.options(start_at=FAR_OFF).submit(a=0).cancel()
    with using(site.client):
        add.options(limit_key="sum:{a}", concurrency=2, rate="9/day").submit(a=5)
    site.django(
        "from tests.releases.workload import divide\n"
        "divide.apply_async([1, 4], task_id='quotient')\n"
        "divide.apply_async([1, 0], task_id='by-zero')"
    )
    eventually(lambda: not models.Job.objects.filter(finished_at=None), 60)


def _save_some_progress():
    waiting, interrupted = approve.submit(), resume.submit()
    interrupted.wait()
    eventually(lambda: waiting.state == "new" and "answer" in waiting.info()["reason"])
    return waiting, interrupted


def _hanging(handle):
    eventually(lambda: (handle.info()["running"] or {}).get("progress"))
    return handle


def _use_the_pages(operator):
    """Returns words that must stay on these pages."""
    schedules = "/admin/shunter/schedule/"
    _send(
        operator,
        f"{schedules}add/",
        name="by hand",
        type="add",
        cron="30 5 29 2 *",
        args='{"a": 3}',
        options='{"priority": 8, "deadline": "3h"}',
    )
    schedule = models.Schedule.objects.get(name="by hand").pk
    _send(operator, schedules, action="run_now", _selected_action=schedule)
    file = SimpleUploadedFile("later.csv", b"a,b\n31415,9\n")
    preview = _send(operator, "/upload/", type="add", file=file)
    Client(headers=LOCAL).post("/login/", {"username": "x", "password": "wrong"})
    return {
        preview: ["later.csv", "31415"],
        schedules: ["leap", "0 6 29 2 *", "Europe/Paris", "by hand", "30 5 29 2 *"],
        f"{schedules}{schedule}/change/": ["&quot;a&quot;: 3", "&quot;priority&quot;: 8"],
        "/admin/shunter/config/1/change/": ['"weighted" selected', '"0.5"', '"1234"'],
        "/admin/shunter/account/": ["analyst", "Asia/Tokyo", "500"],
        "/admin/shunter/alert/": ["first", "closed»"],
        "/admin/shunter/auditrecord/": ["by hand"],
        "/dashboard/": ["second"],
    }


def _leave_some_unfinished(site):
    """Returns the results that they must come to."""
    running = _hanging(stumble.options(notify=True).submit(["hang"]))
    queued = add.options(group="default", expires=FAR_OFF).submit_many({"a": a} for a in (10, 20))
    blocked = total.options(after=[running, queued], priority=7, deadline=FAR_OFF).submit()
    with_file = shout.submit(File.new("kept.txt", "kept"), "2027-02-01")
    add.options(start_at=FAR_OFF).submit(a=0)
    rejected = add.options(resources={"gpu": 99}).submit(a=0)
    eventually(lambda: rejected.state == "rejected")
    site.django(
        "from tests.releases.workload import divide\ndivide.apply_async([9, 2], task_id='waiting')"
    )
    task = models.Job.objects.filter(type=divide.name).latest("id").pk
    return {running.id: 2, blocked.id: 32, with_file.id: {"text": "KEPT"}, task: 4.5}


def _is_all_saved(site):
    """The dispatcher saves these every few seconds."""
    learned = {each["type"]: each["samples"] for each in site.client.get("estimates")}
    succeeded = models.Job.objects.filter(state=State.SUCCEEDED)
    return (
        learned["add"] == 12 + succeeded.filter(type="add").count()
        and models.Ledger.objects.get().last_attempt == models.Attempt.objects.latest("id").pk
        and not models.Watch.objects.filter(job__finished_at__isnull=False)
    )


def _requests():
    for path in ("types", "estimates", "workers?ended=true", "jobs", "batches"):
        yield "operator", path, None
    yield "operator", f"report?since=2000-01-01&until={FAR_OFF}", None
    for id in models.LogPiece.objects.values_list("job", flat=True).distinct().order_by("job"):
        yield "operator", f"jobs/{id}/logs", None
    for id in models.Dependency.objects.values_list("job", flat=True).distinct().order_by("job"):
        yield "operator", f"jobs/{id}/dependencies", None
    for batch in models.Batch.objects.order_by("id"):
        yield "analyst", f"batches/{batch.pk}/export", None
    for file in models.StoredFile.objects.order_by("name"):
        yield "analyst", f"files/{file.pk}", None
    yield "analyst", "notifications", None
    yield "analyst", "types?name=shout", None
    for path, body in REPEATED:
        yield "analyst", path, body
