"""An ordinary project adopts Shunter from the built wheel, by the manual's own code blocks."""

import json
import subprocess
import sys
import zipfile
from contextlib import closing

import django
import psycopg
import pytest

from tests import harness
from tests.contrib.host import Host, blocks, scripts
from tests.harness.process import PROJECT

PROBING = """
import json, probes, shunter
send = lambda job: job.options(group="probes").submit
"""
CELERY_OUTCOMES = {
    "delay": [5, "SUCCESS", True],
    "by_name": 3,
    "rich_arguments": True,
    "unknown_id": "PENDING",
    "reused_id": ["second"],
    "failure": [True, ["no funds", 402], True],
    "countdown_and_eta": [True, True],
    "expires": ["REVOKED: TaskRevokedError", []],
    "bind": [True, 0, False, "acme"],
    "retry": 2,
    "retry_with_other_arguments": [0, 1],
    "autoretry": ["FAILURE: Declined", ["tried"] * 3],
    "soft_time_limit": "tidied",
    "hard_time_limit": ["FAILURE: TimeLimitExceeded", ["TimeLimitExceeded"]],
    "at_most_once": ["FAILURE: WorkerLostError", ["started"]],
    "acks_late": "survived",
    "reject": ["done", 2],
    "revoke": "REVOKED: TaskRevokedError",
    "revoke_a_later_step": ["finished", "REVOKED: TaskRevokedError", ["go on"]],
    "terminate": "REVOKED: TaskRevokedError",
    "link": [3],
    "link_error": ["Declined", "Declined('no funds', 402)"],
    "chain_of_three": [112, 12, 2],
    "broken_chain": ["FAILURE: Declined", []],
    "saved_group": [[0, 2, 4, 6], 4],
    "chord_of_chains": 107,
    "broken_chord": ["ChordError", ["ChordError"]],
    "chord_with_a_killed_step": "ChordError",
    "chunks": [[0, 2], [4, 6]],
    "delay_inside_a_failing_task": ["FAILURE: Declined", ["sent"]],
    "children": ["sent", [[0, 2]]],
    "replace": 106,
    "custom_state": [{"done": 3}, "finished"],
    "track_started": "finished",
    "ignore": "by hand",
    "ignore_result": [None, ["ran"]],
    "result_is_not_json": "FAILURE: EncodeError",
    "get_inside_a_task": "FAILURE: RuntimeError",
    "forget": "PENDING",
    "hooks": ["hooked"],
    "replace_in_a_transaction": 3,
    "progress_in_a_transaction": ["REVOKED: TaskRevokedError", [True, False], []],
    "redelivered": "redelivered",
    "reject_for_good": "FAILURE: Reject",
    "hooks_after_a_hard_limit": [
        "FAILURE: TimeLimitExceeded",
        ["on_failure: TimeLimitExceeded", "after_return: FAILURE"],
    ],
    "signal_after_a_kill": ["WorkerLostError"],
    "signal_after_expiry": [[False, True]],
    "revoke_by_stamp": ["REVOKED: TaskRevokedError", 2],
    "ping": [{"ok": "pong"}],
    "properties": True,
    "result_like_a_marker": {"celery": "no result"},
    "chord_of_a_long_chain": 35,
    "broken_chord_with_a_group_body": ["FAILURE", "FAILURE"],
    "chord_of_a_generator": 12,
}


@pytest.fixture(scope="module")
def postgres():
    """Of its own, since a test restarts it."""
    with harness.Servers(durable=False) as own:
        yield own.postgres


@pytest.fixture(scope="module")
def environment(servers, postgres, tmp_path_factory):
    with harness.Installation(servers) as lender:
        yield {
            "DATABASE_URL": postgres.url(),
            "BROKER_URL": lender.broker_url,
            "RESULT_BACKEND": tmp_path_factory.mktemp("results").as_uri(),
        }


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The folder that it is unpacked in."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def host(environment, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adopted") / "project"
    with closing(Host(folder, PYTHONPATH=wheel, **environment)) as host:
        host.edit_as("django.md")
        host.edit_as("celery.md")
        timed = 'TASKS["timed"] = TASKS["default"] | {"OPTIONS": {"timeout": 0.5}}'
        shared = 'TASKS["shared"] = TASKS["default"] | {"OPTIONS": {"per_process": 20}}'
        host.append("mysite/settings.py", f"{timed}\n{shared}")
        migrate, dispatcher, worker = "".join(blocks("django.md", "sh")).splitlines()
        migrated = host.run(migrate)
        assert (migrated.returncode, migrated.stderr) == (0, "")
        host.start(dispatcher)
        host.start(worker)
        yield host


@pytest.fixture(scope="module")
def probes(host):
    """One job process at a time, in the group `probes`, started without manage.py."""
    modules = "probes django_tasks_probes" if django.VERSION >= (6,) else "probes"
    command = f"python -m shunter worker {modules} --group=probes --slots=1"
    return host.start(command, DJANGO_SETTINGS_MODULE="mysite.settings")


def test_the_examples_of_the_manual_run_from_the_wheel(host, wheel):
    code = [*scripts("django.md"), *scripts("celery.md")]
    origin = "import json, shunter_jobs; print(json.dumps(shunter_jobs.__file__))"
    assert host.django("\n".join([*code, origin])).startswith(str(wheel))


def test_the_same_tasks_give_the_same_results_on_celery_and_on_shunter(host, environment, tmp_path):
    with closing(Host(tmp_path / "plain", **environment)) as plain:
        # A deep prefetch, since a task that expires while RabbitMQ holds it stays PENDING.
        options = "-c 4 -l info --without-mingle --prefetch-multiplier 100"
        worker = plain.start(f"python -m celery -A mysite worker {options}")
        on_shunter = host.start("python scenarios.py")
        # Remote control reaches only a worker that is ready.
        worker.wait_for(lambda: " ready." in worker.log)
        on_celery = plain.start("python scenarios.py")
        for run in (on_celery, on_shunter):
            harness.eventually(lambda run=run: not run.running, 120)
            assert json.loads(run.log.splitlines()[-1]) == CELERY_OUTCOMES, run.log_file


def test_a_task_may_retry_more_often_than_one_job_may(host):
    attempts = host.django("""
from shop.tasks import retry_until
from shunter_jobs.models import Job

result = retry_until.delay(27, pause=0)
assert result.get(timeout=60) == 27
jobs = Job.objects.filter(idempotency_key__contains=result.id).order_by("id")
print([job.attempts_ended for job in jobs])
""")
    assert attempts == [26, 2]


def test_tasks_with_per_process_meet_in_one_process(host):
    ids, seen = host.django("""
import json
from shop.tasks import meet

results = [meet.delay("meeting", 12) for _ in range(12)]
print(json.dumps([[each.id for each in results], [each.get(timeout=60) for each in results]]))
""")
    assert seen == [[seen[0][0], id] for id in ids]


def test_a_task_in_a_thread_is_stopped_or_retried_while_its_neighbour_goes_on(host):
    seen = host.django("""
import json
from shop.tasks import meet, record, recorded, retry_in_thread, wait_for

neighbour, revoked = meet.delay("neighbours", 4), meet.delay("neighbours", 99)
wait_for(lambda: len(recorded("neighbours")) == 2)
revoked.revoke(terminate=True)
late = meet.apply_async(["alone", 99], time_limit=0.5)
retried = retry_in_thread.delay().get(timeout=60)
wait_for(lambda: revoked.ready() and late.ready())
record("neighbours"), record("neighbours")
neighbour.get(timeout=60)
errors = [type(each.result).__name__ for each in (revoked, late)]
print(json.dumps([errors, retried, len(recorded("neighbours"))]))
""")
    assert seen == [["TaskRevokedError", "TimeLimitExceeded"], 2, 4]


def test_a_task_may_add_to_its_chord(host):
    code = "print(chord([add_another.s()], total.s()).delay().get(timeout=60))"
    assert host.django(f"from celery import chord; from shop.tasks import *; {code}") == 21


def test_the_steps_after_a_killed_one_fail_with_it(host):
    seen = host.django("""
import json
from shop import tasks as t

last = (t.hang.s().set(time_limit=0.5) | t.add.s(1) | t.add.s(2)).delay()
steps = (last.parent, last)
t.wait_for(lambda: all(step.ready() for step in steps))  # Celery marks the last one first
print(json.dumps([[step.state, type(step.result).__name__] for step in steps]))
""")
    assert seen == [["FAILURE", "TimeLimitExceeded"]] * 2


def test_a_task_whose_result_is_ignored_still_fails_with_its_own_error(host):
    error = host.django("""
import json
from shop import tasks as t

result = t.decline.apply_async(ignore_result=True)
t.wait_for(result.ready)
print(json.dumps(type(result.result).__name__))
""")
    assert error == "Declined"


def test_the_celery_command_calls_a_task_and_refuses_in_a_line_what_it_cannot_do(host):
    def celery(words):
        return host.run(f"python -m celery -A mysite {words}")

    task_id = celery("call shop.tasks.add -a [20,22]").stdout.strip()
    assert celery(f"result {task_id}").stdout.strip() == "42"
    assert "pong" in celery("inspect ping").stdout
    for words in ("worker", "inspect stats"):
        assert celery(words).stderr.startswith("Error: Shunter does not support")


def test_pages_admin_and_api_work_for_the_projects_own_users(host):
    statuses = host.django("""
import json, shunter
from django.contrib import admin
from django.test import Client
from shop.models import Customer
from shop.tasks import add
from shunter_jobs.models import Job, JobType, Token

add.delay(1, 1).get(timeout=60)
JobType.objects.filter(name=add.name).update(public=True)
buyer = Customer.objects.create(email="buyer@shop.test")
api = Client(headers={"Authorization": f"Bearer {Token.issue(buyer, 'test')}"})
def post(**args):
    return api.post("/work/api/v1/jobs", {"type": add.name, "args": args}, "application/json")
own = post(args=[20, 22]).json()
assert shunter.get(own["id"]).info()["owner"] == "buyer@shop.test"
assert shunter.get(own["id"]).result(60) == 42
seen = {"forged request": post(args=[1, 1], request={"callbacks": []}).status_code}

browser = Client()
browser.force_login(buyer)
seen["own job"] = browser.get(f"/work/jobs/{own['id']}/").status_code
unowned = Job.objects.filter(type=add.name, owner=None).first().pk
seen["other job"] = browser.get(f"/work/jobs/{unowned}/").status_code
browser.force_login(Customer.objects.create(email="a@shop.test", is_staff=True, is_superuser=True))
for page in ["", f"jobs/{unowned}/", f"submit/{add.name}/", "account/", "upload/", "api/v1/docs"]:
    assert browser.get(f"/work/{page}").status_code == 200, page
for model in admin.site._registry:
    page = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
    assert browser.get(page, {"q": "buyer"}, follow=True).status_code == 200, page
print(json.dumps(seen))
""")
    assert statuses == {"forged request": 400, "own job": 200, "other job": 404}


@pytest.mark.slow
def test_jobs_that_use_the_orm_outlive_a_restart_of_postgres(host, probes, postgres, tmp_path):
    finishing = host.django(f"""{PROBING}
send(probes.count_events_async)().result(60)
print(send(probes.finish_when_told)({str(tmp_path)!r}).id)
""")
    probes.wait_for((tmp_path / "started").exists)
    postgres.stop()
    (tmp_path / "finish").touch()
    postgres.start()
    jobs = host.django(f"""{PROBING}
kinds = [probes.count_events_async] + [probes.count_events] * 4
handles = [shunter.get({finishing}), *(send(kind)() for kind in kinds)]
print(json.dumps([[each.wait(60), len(each.info()["attempts"])] for each in handles]))
""")
    assert jobs == [["succeeded", 1]] * 6


def test_no_connection_crosses_a_fork_or_carries_a_transaction_on(host, probes, postgres):
    sessions = host.django(f"""{PROBING}
send(probes.leave_a_transaction_open)().result(60)
send(probes.write)("committed").result(60)
print(json.dumps(send(probes.sessions)().result(60)))
""")
    assert len({sessions["import"], sessions["job"], sessions["fork"]}) == 3
    assert sessions["after"] == sessions["job"]
    with psycopg.connect(postgres.url()) as database:
        topics = database.execute("SELECT topic FROM shop_event WHERE topic LIKE '%committed'")
        assert topics.fetchall() == [("committed",)]


def test_a_slow_query_holds_up_no_other_job_of_a_shared_process(host, probes):
    seen = host.django(f"""{PROBING}
from django.db import connection
from shop.tasks import wait_for

def ask(query):
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]

ask("SELECT pg_advisory_lock(16)")
slow = send(probes.wait_for_lock)(16)
wait_for(lambda: ask("SELECT count(*) FROM pg_locks WHERE objid = 16 AND NOT granted"))
quick = send(probes.wait_for_lock)(None).wait(60)
ask("SELECT pg_advisory_unlock(16)")
print(json.dumps([quick, slow.wait(60)]))
""")
    assert seen == ["succeeded"] * 2


def test_django_tasks_with_per_process_meet_in_one_process(host, probes):
    pytest.importorskip("django.tasks")
    ids, seen = host.django("""
import json, shunter
from django_tasks_probes import gather

results = [gather.using(queue_name="probes").enqueue(8) for _ in range(8)]
for result in results:
    shunter.get(result.id).wait(60)
    result.refresh()
print(json.dumps([[each.id for each in results], [each.return_value for each in results]]))
""")
    assert seen == [[seen[0][0], id] for id in ids]


def test_django_tasks_run_on_workers(host, probes):
    pytest.importorskip("django.tasks")
    seen = host.django("""
import json, shunter
import django_tasks_probes as tasks

from shop.tasks import recorded, wait_for

def finish(task, *args):
    result = task.using(queue_name="probes").enqueue(*args)
    shunter.get(result.id).wait(60)
    result.refresh()
    return result

timed_out = finish(tasks.hang.using(backend="timed"))
context, failed = finish(tasks.introspect, ("a", 1)), finish(tasks.decline)
assert context.enqueued_at <= context.started_at <= context.finished_at
print(json.dumps({
    "context": [context.return_value[0] == context.id, *context.return_value[1:]],
    "async": finish(tasks.double, 21).return_value,
    "failed": [failed.status, failed.attempts, failed.errors[0].exception_class_path],
    "timed out": wait_for(lambda: recorded(f"finished {timed_out.id}")),
    "nested": shunter.get(finish(tasks.enqueue_another).return_value).result(60),
}))
""")
    assert seen == {
        "context": [True, 1, "RUNNING", 40, ["a", 1]],
        "async": 42,
        "failed": ["FAILED", 1, "shop.tasks.Declined"],
        "timed out": ["FAILED"],
        "nested": 8,
    }
