"""Uses Celery as its manual describes, and prints what came of each scenario as JSON."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import django
from celery import chain, chord, group
from mysite import celery_app as app

django.setup()

from shop import tasks as t  # noqa: E402

SCENARIOS = {}
ASKING = threading.Lock()


def scenario(function):
    SCENARIOS[function.__name__] = function


def outcome(result):
    try:
        return result.get(timeout=60, interval=0.05)
    except Exception as error:
        return f"{result.state}: {type(error).__name__}"


def ask(command, *args, **options):
    """One at a time, since Celery mixes up the replies to several threads."""
    with ASKING:
        return command(*args, limit=1, timeout=60, **options)


def heard(topic):
    return t.wait_for(lambda: t.recorded(topic))


@scenario
def delay(topic):
    result = t.add.delay(2, y=3)
    return [outcome(result), app.AsyncResult(result.id).state, result.date_done is not None]


@scenario
def by_name(topic):
    return outcome(app.send_task("shop.tasks.add", [1, 2]))


@scenario
def rich_arguments(topic):
    args = [datetime(2027, 1, 2, tzinfo=UTC), Decimal("1.50"), UUID(int=7), b"bytes", "é\0"]
    return outcome(t.echo.delay(*args, request={"b": 1})) == [args, {"request": {"b": 1}}]


@scenario
def unknown_id(topic):
    return app.AsyncResult(topic).state


@scenario
def reused_id(topic):
    t.note.apply_async(["first", topic], task_id=topic)
    heard(topic)
    t.note.apply_async(["second", topic], task_id=topic)
    return t.wait_for(lambda: t.recorded(topic)[1:])


@scenario
def failure(topic):
    result = t.decline.delay()
    error = result.get(timeout=60, propagate=False)
    return [type(error) is t.Declined, error.args, "in decline" in result.traceback]


@scenario
def countdown_and_eta(topic):
    due = datetime.now(UTC) + timedelta(seconds=1.5)
    results = [t.now.apply_async(countdown=1.5), t.now.apply_async(eta=due)]
    return [outcome(result) >= due.timestamp() for result in results]


@scenario
def expires(topic):
    result = t.note.apply_async(["ran", topic], countdown=2, expires=1.9)
    return [outcome(result), t.recorded(topic)]


@scenario
def bind(topic):
    task_id, *rest = outcome(t.introspect.apply_async(task_id=topic, headers={"tenant": "acme"}))
    return [task_id == topic, *rest]


@scenario
def retry(topic):
    return outcome(t.retry_until.delay(2))


@scenario
def retry_with_other_arguments(topic):
    return outcome(t.count_down.delay(2))


@scenario
def autoretry(topic):
    return [outcome(t.always_declined.delay(topic)), t.recorded(topic)]


@scenario
def soft_time_limit(topic):
    return outcome(t.tidies_up.delay())


@scenario
def hard_time_limit(topic):
    result = t.hang.apply_async(time_limit=0.5, link_error=t.on_error.s(topic))
    # Celery sometimes calls the errback twice: for the limit, and for the killed process.
    return [outcome(result), heard(topic)[:1]]


@scenario
def at_most_once(topic):
    return [outcome(t.die.delay(topic)), t.recorded(topic)]


@scenario
def acks_late(topic):
    return outcome(t.die_once.delay(topic))


@scenario
def reject(topic):
    return [outcome(t.requeue_once.delay(topic)), len(t.recorded(topic))]


@scenario
def revoke(topic):
    result = t.note.apply_async(["ran", topic], countdown=600)
    result.revoke()
    return outcome(result)


@scenario
def revoke_a_later_step(topic):
    result = (t.report_progress.s(topic) | t.note.s(topic)).delay()
    ask(app.control.revoke, result.id, reply=True)
    t.record(topic, "go on")
    first = outcome(result.parent)
    outcome(t.now.apply_async(countdown=0.5))
    return [first, outcome(result), t.recorded(topic)]


@scenario
def terminate(topic):
    result = t.hang.delay(topic=topic)
    heard(topic)
    result.revoke(terminate=True)
    return outcome(result)


@scenario
def link(topic):
    t.add.apply_async([1, 2], link=t.note.s(topic), link_error=t.on_error.s(topic))
    return heard(topic)


@scenario
def link_error(topic):
    errbacks = [t.on_error.s(topic), t.on_error_later.s(topic=topic)]
    t.decline.apply_async(link=t.note.s(topic), link_error=errbacks)
    return t.wait_for(lambda: len(t.recorded(topic)) > 1) and t.recorded(topic)


@scenario
def chain_of_three(topic):
    result = chain(t.add.s(1, 1), t.add.s(10), t.add.s(100)).delay()
    return [outcome(result), outcome(result.parent), outcome(result.parent.parent)]


@scenario
def broken_chain(topic):
    result = (t.add.s(1, 1) | t.decline.s() | t.note.s(topic)).delay()
    t.wait_for(result.ready)
    return [outcome(result), t.recorded(topic)]


@scenario
def saved_group(topic):
    result = group(t.add.s(n, n) for n in range(4)).delay()
    result.save()
    restored = app.GroupResult.restore(result.id)
    return [restored.get(timeout=60), restored.completed_count()]


@scenario
def chord_of_chains(topic):
    header = [t.add.s(1, 1).set(countdown=1.5) | t.add.s(1), t.count_down.s(0, 4)]
    return outcome((chord(header, t.total.s()) | t.add.s(100)).delay())


@scenario
def broken_chord(topic):
    body = t.total.s().on_error(t.on_error.s(topic))
    result = chord([t.add.s(1, 1), t.decline.s()], body).delay()
    return [t.wait_for(result.ready) and type(result.result).__name__, heard(topic)]


@scenario
def chord_with_a_killed_step(topic):
    header = [t.add.s(1, 1), t.hang.s().set(time_limit=0.5) | t.add.s(1)]
    result = chord(header, t.total.s()).delay()
    return t.wait_for(result.ready) and type(result.result).__name__


@scenario
def chunks(topic):
    return t.add.chunks([(n, n) for n in range(4)], 2).delay().get(timeout=60)


@scenario
def delay_inside_a_failing_task(topic):
    return [outcome(t.send_then_fail.delay(topic)), heard(topic)]


@scenario
def children(topic):
    result = t.fan_out.delay()
    return [outcome(result), [child.get(timeout=60) for child in result.children]]


@scenario
def replace(topic):
    return outcome((t.hand_over.s() | t.add.s(100)).delay())


@scenario
def custom_state(topic):
    result = t.report_progress.delay(topic)
    t.wait_for(lambda: result.state == "PROGRESS")
    info = result.info
    t.record(topic, "go on")
    return [info, outcome(result)]


@scenario
def track_started(topic):
    result = t.tracked.delay(topic)
    t.wait_for(lambda: result.state == "STARTED")
    t.record(topic, "go on")
    return outcome(result)


@scenario
def ignore(topic):
    return outcome(t.set_state_and_leave.delay())


@scenario
def ignore_result(topic):
    return [outcome(t.returns_a_model.delay(topic)), heard(topic)]


@scenario
def result_is_not_json(topic):
    return outcome(t.returns_no_json.delay())


@scenario
def get_inside_a_task(topic):
    return outcome(t.waits_for_another.delay())


@scenario
def forget(topic):
    result = t.add.delay(1, 1)
    outcome(result)
    result.forget()
    return app.AsyncResult(result.id).state


@scenario
def hooks(topic):
    t.hooked.delay(topic)
    return heard(topic)


@scenario
def replace_in_a_transaction(topic):
    return outcome(t.hand_over_in_a_transaction.delay())


@scenario
def progress_in_a_transaction(topic):
    result = t.report_progress_in_a_transaction.delay(topic)
    t.wait_for(lambda: result.state == "PROGRESS")
    result.revoke(terminate=True)
    return [outcome(result), heard(f"revoked {result.id}")[0], t.recorded(topic)]


@scenario
def redelivered(topic):
    return outcome(t.requeue_until_redelivered.delay())


@scenario
def reject_for_good(topic):
    return outcome(t.refuse.delay())


@scenario
def hooks_after_a_hard_limit(topic):
    result = outcome(t.hooked_and_stuck.delay(topic))
    return [result, t.wait_for(lambda: t.recorded(topic)[1:]) and t.recorded(topic)]


@scenario
def signal_after_a_kill(topic):
    t.die_loudly.delay(topic)
    return heard(topic)


@scenario
def signal_after_expiry(topic):
    result = t.add.apply_async([1, 1], countdown=2, expires=1.9)
    return heard(f"revoked {result.id}")


@scenario
def revoke_by_stamp(topic):
    ask(app.control.revoke_by_stamped_headers, {"order": topic}, reply=True)
    stamped = [t.add.s(1, 1), t.add.s(1, 1)]
    for signature, order in zip(stamped, (topic, "another"), strict=True):
        signature.stamp(order=order)
    return [outcome(signature.delay()) for signature in stamped]


@scenario
def ping(topic):
    [reply] = t.wait_for(lambda: ask(app.control.ping))
    return list(reply.values())


@scenario
def properties(topic):
    return outcome(t.properties.apply_async(app_id="till", task_id=topic)) == ["till", topic]


@scenario
def result_like_a_marker(topic):
    return outcome(t.identity.delay({"celery": "no result"}))


@scenario
def chord_of_a_long_chain(topic):
    steps = chain(t.add.s(0, 1), *(t.add.s(1) for _ in range(34)))
    return outcome(chord([steps], t.total.s()).delay())


@scenario
def broken_chord_with_a_group_body(topic):
    result = chord([t.add.s(1, 1), t.decline.s()], group(t.total.s(), t.total.s())).delay()
    t.wait_for(result.ready)
    t.wait_for(lambda: outcome(t.now.apply_async(countdown=1)))  # Celery then revokes the body.
    return [app.AsyncResult(member.id).state for member in result.results]


@scenario
def chord_of_a_generator(topic):
    return outcome(chord((t.add.s(n, n) for n in range(4)), t.total.s()).delay())


def play(function):
    app.set_current()
    try:
        return function(str(uuid4()))
    except Exception as error:
        return f"The scenario raised {error!r}"


with ThreadPoolExecutor(len(SCENARIOS)) as pool:
    print(json.dumps(dict(zip(SCENARIOS, pool.map(play, SCENARIOS.values()), strict=True))))
