from datetime import timedelta

import pytest
from django.db.models import F

from shunter_jobs.maintenance import alert_delivery, alerts
from shunter_jobs.models import Alert, Grant, Job
from shunter_jobs.monitoring.watchdog import Watchdog
from shunter_jobs.queries import health
from shunter_jobs.store import periods, rollup
from tests.monitoring import past
from tests.monitoring.past import ago
from tests.pages.fixtures import dead_mail_server

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _destinations(settings, hook, admin_user, django_user_model):
    settings.SHUNTER_ALERT_URLS = [hook.url]
    django_user_model.objects.create(username="ann", email="not-staff@example.com")


def later(**span):
    """Let time pass, and run the periodic tasks."""
    times = ("first_at", "last_at", "closed_at", "due_at", "sent_at")
    Alert.objects.update(**{name: F(name) - timedelta(**span) for name in times})
    alerts.review()
    alert_delivery.send_due()


def fail(error="KeyError: 'x'", **fields):
    past.ended(state="failed", error=error, **fields)
    rollup.roll_up()


def test_a_thousand_like_failures_are_one_message(hook, mailoutbox, admin_user):
    for shop in range(10):
        fail(f"ConnectionError: shop{shop} refused '/item/{shop}'", count=100)
    fail("ConnectionError: the certificate has expired")
    later(seconds=10)
    later(minutes=30)

    [message], [mail] = hook.received, mailoutbox
    assert "1,001 like this" in message["message"]
    assert (mail.to, mail.body) == ([admin_user.email], message["message"])
    assert [failure.count for failure in periods.lifetime()[0].failures.values()] == [1_000, 1]


def test_a_dead_destination_is_tried_again_and_the_others_are_not_told_twice(hook, mailoutbox):
    hook.up = False
    fail()
    later(seconds=10)
    later(minutes=3)
    assert (len(hook.received), len(mailoutbox)) == (0, 1)
    hook.up = True
    later(minutes=3)
    later(minutes=3)
    assert (len(hook.received), len(mailoutbox)) == (1, 1)


def test_a_dead_mail_server_loses_no_alert(hook, mailoutbox):
    with dead_mail_server():
        fail()
        later(seconds=10)
    later(minutes=3)
    assert (len(hook.received), len(mailoutbox)) == (1, 1)


def test_failures_that_go_on_are_told_again_and_close_when_they_stop(hook):
    for _ in range(10):
        fail()
        later(minutes=30)
    later(seconds=10)
    assert len(hook.received) == 2
    later(hours=1)
    assert not alerts.open_alerts().exists()
    fail()
    later(seconds=10)
    assert len(hook.received) == 3


def test_something_that_comes_and_goes_is_not_told_each_time(hook):
    for _ in range(5):
        Alert.note(Alert.Kind.STALL, "", "Jobs wait and none can start.")
        later(seconds=30)
        Alert.close(Alert.Kind.STALL)
    assert len(hook.received) == 1
    later(minutes=15)
    assert len(hook.received) == 2
    assert "now over" in hook.received[1]["message"]


def test_a_rejection_closes_when_its_jobs_have_left_the_rejected_queue():
    past.waiting("rejected")
    Alert.note(Alert.Kind.REJECTION, "report", "Rejected.")
    later(hours=2)
    assert alerts.open_alerts().exists()
    Job.objects.update(state="queued")
    later(seconds=1)
    assert not alerts.open_alerts().exists()


def test_only_a_job_far_past_a_trusted_estimate_is_an_overrun():
    past.worker()
    late = past.running(ago(hours=1), 60, other_options={"estimate": 60.0})
    past.running(ago(hours=1), 3_000, type="on-time", other_options={"estimate": 3_000.0})
    past.running(ago(hours=1), 1, type="never-seen")
    past.running(ago(minutes=1), 1, type="brief", other_options={"estimate": 1.0})
    later(seconds=1)
    later(seconds=1)
    [alert] = alerts.open_alerts()
    assert f"Job {late.pk} of type report has run for 1h" in alert.message
    assert alert.count == 1
    Grant.objects.all().delete()
    later(seconds=1)
    assert not alerts.open_alerts().exists()


def test_the_watchdog_lets_a_restart_pass_and_reports_an_absence():
    watchdog = Watchdog(patience=20)
    watchdog.check(0)
    watchdog.check(19)
    assert not Alert.objects.exists()
    watchdog.check(21)
    assert "No dispatcher is running" in alerts.open_alerts().get().message
    past.leader()
    watchdog.check(22)
    assert not alerts.open_alerts().exists()


def test_a_message_too_long_for_its_service_arrives_in_parts(hook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 1_024)
    for number in range(alert_delivery.MOST_LINES):
        Alert.note(Alert.Kind.FAILURE, str(number), "§" * 300)
    later(seconds=10)
    parts = [each["message"] for each in hook.received]
    assert max(map(len, parts)) <= 1_024
    assert "".join(parts).count("§") == 300 * alert_delivery.MOST_LINES


def test_a_dead_destination_stops_no_reminder_to_the_others(hook, mailoutbox):
    hook.up = False
    for _ in range(10):
        fail()
        later(minutes=30)
    later(seconds=10)
    assert len(mailoutbox) == 2
    hook.up = True
    later(minutes=3)
    later(minutes=3)
    assert (len(hook.received), len(mailoutbox)) == (1, 2)


def test_a_dead_destination_brings_the_others_no_flood(hook, mailoutbox):
    hook.up = False
    for _ in range(5):
        Alert.note(Alert.Kind.STALL, "", "Jobs wait and none can start.")
        later(seconds=30)
        Alert.close(Alert.Kind.STALL)
    assert len(mailoutbox) == 1
    hook.up = True
    later(minutes=15)
    later(minutes=15)
    assert len(mailoutbox) == 2
    assert sum(each["message"].count("now over") for each in hook.received) == 5


def test_a_watchdog_that_has_never_reached_postgres_says_so_once(hook, monkeypatch):
    monkeypatch.setattr(health, "failing_part", lambda: "database")
    watchdog = Watchdog(patience=20)
    for now in (0, 21, 42):
        watchdog.check(now)
    [message] = hook.received
    assert "no database" in message["title"]


def test_a_lost_worker_is_shown_and_alerted_until_it_is_back(admin_client):
    def seen():
        later(seconds=1)
        pages = [admin_client.get(each).text for each in ("/dashboard/", "/admin/shunter/worker/")]
        return [">lost<" in page for page in pages] + [alerts.open_alerts().exists()]

    past.worker("first", name="big-1", lost=True, seen_at=ago(minutes=2), ended_at=ago(minutes=1))
    past.worker("beside it", name="big-1")
    Alert.note(Alert.Kind.LOST_WORKER, "default", "Worker big-1 fell silent.")
    assert seen() == [True] * 3
    past.worker("second", name="big-1", started_at=ago(seconds=1))
    assert seen() == [False] * 3
