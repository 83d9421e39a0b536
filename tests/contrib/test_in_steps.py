"""Some tasks move while Celery's own worker runs the rest, and then they move back."""

import pytest

from tests.docs.manual import blocks

OLD_WORKER = "python -m celery -A mysite worker -P threads -Q celery,reports --without-mingle"
PRELUDE = """
import json
from celery import chord
from mysite import celery_app as app
from shop import tasks as t
from shunter_jobs.models import Job
"""
ANOTHER_SERVICE = """
with app.connection() as broker, broker.SimpleQueue("billing") as queue:
    app.send_task("billing.charge", queue="billing")
    seen["another service"] = queue.get(timeout=60).headers["task"]
"""


@pytest.mark.slow
def test_named_tasks_move_and_move_back(switched):
    switched.edit_as("celery-in-steps.md")
    old_worker = switched.start(OLD_WORKER)
    shunter = [
        switched.start("python manage.py shunter dispatcher"),
        switched.start("python manage.py shunter worker --group mail --group reports"),
    ]
    seen = switched.django(f"""{PRELUDE}
calls = {{
    "stays": t.add.s(1, 1),
    "by queue": t.identity.s(3).set(queue="reports"),
    "chain": t.add.s(1, 1) | t.retry_until.s(pause=0) | t.add.s(10),
    "chord": chord([t.add.s(1, 1), t.identity.s(5).set(queue="reports")], t.total.s()),
    "chord that stays": chord([t.add.s(1, 1), t.total.s([3, 4])], t.echo.s()),
}}
results = {{name: call.delay() for name, call in calls.items()}}
seen = {{name: result.get(timeout=90) for name, result in results.items()}}
{ANOTHER_SERVICE}
seen["jobs"] = sorted(set(Job.objects.values_list("type", flat=True)))
revoked = t.add.apply_async([1, 1], countdown=600)
revoked.revoke()
seen["revoked"] = revoked.state
seen["workers"] = len(app.control.ping(limit=1, timeout=60))
print(json.dumps(seen))
""")
    moved = [f"shop.tasks.{name}" for name in ("identity", "retry_until", "total")]
    assert seen == {
        "stays": 2,
        "by queue": 3,
        "chain": 12,
        "chord": 7,
        "chord that stays": [[[2, 7]], {}],
        "another service": "billing.charge",
        "jobs": ["celery.chord_unlock", *moved],
        "revoked": "REVOKED",
        "workers": 2,
    }

    # Both sides share a virtual host here, and yet a command to the old workers is theirs alone.
    commands = """
stats = app.control.inspect(timeout=3).stats()
app.control.shutdown()
print(json.dumps([len(stats), t.total.delay([1, 2]).get(timeout=60)]))
"""
    assert switched.django(PRELUDE + commands) == [1, 3]
    old_worker.wait(60)
    assert all(process.running for process in shunter)
    switched.start(OLD_WORKER)

    for process in shunter:
        process.stop()
    waiting = switched.django(f"""{PRELUDE}
last = (t.total.s([1, 2]).set(countdown=1) | t.add.s(10)).delay()
print(json.dumps([last.parent.id, last.id]))
""")
    switched.append("mysite/settings.py", "CELERY_SHUNTER_QUEUES = CELERY_SHUNTER_TASKS = []")
    [move_back] = blocks("celery-in-steps.md", "sh")
    assert switched.run(move_back).stdout == "Tasks sent back: 1\n"
    read = f"{PRELUDE}\nprint([app.AsyncResult(each).get(timeout=60) for each in {waiting}])"
    assert switched.django(read) == [3, 13]

    app = switched.folder / "mysite/celery.py"
    app.write_text(app.read_text().replace("shunter_jobs.celery", "celery"))
    assert switched.django(read) == [3, 13]
