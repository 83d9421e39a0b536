"""What a call of a Celery task stores. `test_project.py` runs the tasks."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import celery
import pytest
from celery import chain, chord
from django.db import transaction
from kombu.common import Broadcast

from shunter import InvalidInput, testing
from shunter.protocol.spec import Rate
from shunter_jobs.celery import Celery, Unsupported
from shunter_jobs.models import Job

pytestmark = pytest.mark.django_db


@pytest.fixture
def app():
    return Celery(set_as_current=False, fixups=[], broker="memory://")


def define(app, **options):
    def add(x=0, y=0):
        return x + y

    return app.task(add, **{"name": "add", "shared": False, "lazy": False, **options})


@pytest.fixture
def add(app):
    return define(app)


def test_options_of_the_call_become_those_of_the_job(add):
    eta = datetime.now(UTC) + timedelta(hours=1)
    end = eta + timedelta(hours=1)
    add.apply_async([1, 2], eta=eta, expires=end, priority=7, queue="feeds.eu", time_limit=30)
    job = Job.objects.get()
    assert (job.type, job.args["args"], job.state) == ("add", [1, 2], "new")
    assert (job.start_at, job.expires_at, job.priority, job.group) == (eta, end, 8, "feeds-eu")
    assert (job.options.timeout, job.options.rerun_if_lost) == (30, False)


def test_options_and_routes_of_the_task_become_those_of_the_job(app):
    app.conf.task_routes = {"add": {"queue": "maths", "routing_key": "maths.add"}}
    define(app, acks_late=True, rate_limit="30/m", shunter={"memory": "1GiB"}).delay()
    job = Job.objects.get()
    assert (job.group, job.options.rerun_if_lost) == ("maths", True)
    assert (job.options.rate, job.options.memory) == (Rate(1, 2.0), 2**30)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 1, 2, 10, 10]),
        ({"task_default_priority": 4}, [5, 1, 2, 10, 10]),
        ({"task_queue_max_priority": 255}, [1, 1, 1, 1, 10]),
        ({"broker_url": ["memory://a", "memory://b"]}, [1, 1, 2, 10, 10]),
        ({"broker_write_url": "redis://127.0.0.1:1"}, [10, 10, 9, 1, 1]),
    ],
)
def test_priorities_keep_their_order(app, settings, expected):
    app.conf.update(settings)
    add = define(app)
    add.delay()
    for priority in (0, 1, 9, 255):
        add.apply_async(priority=priority)
    assert list(Job.objects.order_by("id").values_list("priority", flat=True)) == expected


def test_a_call_joins_the_transaction_and_cannot_be_awaited_inside_it(add):
    with transaction.atomic():
        with pytest.raises(InvalidInput, match="could never end"):
            add.delay().get()
        transaction.set_rollback(True)
    assert not Job.objects.exists()


@pytest.mark.parametrize("canvas", [chain, lambda first, last: chord([first], last)])
def test_the_end_of_an_uncommitted_canvas_cannot_be_awaited_either(add, canvas):
    with pytest.raises(InvalidInput, match="could never end"):
        canvas(add.s(), add.s()).delay().get(timeout=1)


@pytest.mark.django_db(transaction=True)
def test_an_async_view_may_call_look_and_revoke(add):
    async def view():
        result = add.delay()
        with pytest.raises(celery.exceptions.TimeoutError):
            result.get(timeout=0.01)
        result.revoke()
        return result.state

    assert asyncio.run(view()) == "REVOKED"


def test_a_countdown_waits_in_postgres_also_for_a_quorum_queue(app):
    app.conf.update(
        broker_url="amqp://", task_default_queue_type="quorum", task_default_exchange_type="topic"
    )
    define(app).apply_async(countdown=60)
    assert Job.objects.values_list("state", "group").get() == ("new", "")


def test_a_task_id_may_be_a_uuid(add):
    task_id = uuid4()
    add.apply_async(task_id=task_id).revoke()
    assert add.AsyncResult(task_id).state == "REVOKED"


def test_a_sandbox_records_calls(add):
    with testing.sandbox() as jobs:
        add.delay(1, y=2)
    jobs.assert_submitted("add", args=[1], kwargs={"y": 2})
    assert not Job.objects.exists()


def test_a_sandbox_counts_retries_and_calls_the_errback_once(app):
    seen = []

    @app.task(bind=True, shared=False, autoretry_for=[KeyError], max_retries=2)
    def look_up(self):
        seen.append(self.request.retries)
        raise KeyError("gone")

    @app.task(shared=False)
    def on_error(request, error, traceback):
        seen.append(type(error))

    with testing.sandbox() as jobs:
        look_up.apply_async(link_error=on_error.s())
        jobs.drain(allow_failures=True)
    assert seen == [0, 1, 2, KeyError]
    assert [job.error for job in jobs.submitted()] == ["KeyError: 'gone'"]


def test_revoking_one_id_leaves_ids_that_start_with_it(add):
    results = [add.apply_async(task_id=name) for name in ("report", "report:1", "report1")]
    results[0].revoke()
    assert [result.state for result in results] == ["REVOKED", "PENDING", "PENDING"]


REFUSED = {
    "pickle": lambda add: add.apply_async(serializer="pickle"),
    "yaml": lambda add: (add.s() | add.s() | add.s().set(serializer="yaml")).delay(),
    "msgpack": lambda add: chord([add.s()], add.s().set(serializer="msgpack")).delay(),
    "elsewhere.task": lambda add: add.apply_async(link=add.app.signature("elsewhere.task")),
    "misspelt": lambda add: add.app.send_task("misspelt"),
    "broadcast": lambda add: add.apply_async(queue=Broadcast("all")),
    "routing_key": lambda add: add.apply_async(routing_key="feed.import"),
    "exchange": lambda add: add.apply_async(exchange="media"),
    "connection": lambda add: add.apply_async(connection=add.app.connection()),
    "retry_on_worker_lost": lambda add: define(
        add.app, name="other", retry_on_worker_lost=True
    ).delay(),
    "SIGUSR1": lambda add: add.AsyncResult("x").revoke(terminate=True, signal="SIGUSR1"),
    "active": lambda add: add.app.control.inspect().active(),
    "purge": lambda add: add.app.control.purge(),
    "celery worker": lambda add: add.app.Worker(),
}


@pytest.mark.parametrize("feature", REFUSED)
def test_what_is_unsupported_is_refused_by_name_and_stores_nothing(add, feature):
    with pytest.raises(Unsupported, match=feature):
        REFUSED[feature](add)
    assert not Job.objects.exists()


def test_results_from_before_the_switch_are_still_read(app, add, tmp_path):
    old = celery.Celery(set_as_current=False, fixups=[], backend=tmp_path.as_uri())
    old.backend.mark_as_done("done", 3)
    old.backend.mark_as_failure("failed", KeyError("a"))
    old.backend.mark_as_done("reused", 4)
    old.GroupResult("both", [old.AsyncResult("done"), old.AsyncResult("failed")]).save()
    app.conf.result_backend = tmp_path.as_uri()
    assert app.AsyncResult("done").get(timeout=1) == 3
    assert [each.state for each in app.GroupResult.restore("both")] == ["SUCCESS", "FAILURE"]
    assert add.apply_async(task_id="reused").state == "PENDING"
    app.AsyncResult("done").forget()
    assert app.AsyncResult("done").state == "PENDING"


def test_an_old_backend_that_is_gone_is_named_once_and_fails_nothing(app, tmp_path, caplog):
    app.conf.result_backend = (tmp_path / "gone").as_uri()
    assert [app.AsyncResult(id).state for id in "ab"] == ["PENDING"] * 2
    assert caplog.text.count("remove Celery's setting result_backend") == 1
