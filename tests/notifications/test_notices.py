from datetime import timedelta

from django.utils import timezone

from shunter_jobs.models import Job
from shunter_jobs.models.notifications import Notice, Watch
from shunter_jobs.services import control
from shunter_jobs.services.notifications import emails, notices, watch
from tests.monitoring import past
from tests.pages import rows
from tests.pages.fixtures import dead_mail_server


def watched(client, state="succeeded", **fields):
    job = rows.job(client.user, state, **fields)
    watch(client.user, jobs=[job.pk])
    return job


def notify():
    notices.tell_of_endings()
    notices.warn_of_deadlines()
    emails.send_due()


def test_a_late_result_is_told_once(owner, mailoutbox, settings):
    job = watched(owner, result={"rows": 120})
    watched(owner, "queued")
    rows.job(owner.user, "succeeded")
    notify()
    notify()
    [mail] = mailoutbox
    assert (mail.to, mail.subject) == ([owner.user.email], f"{job} (everyday.add) succeeded")
    assert f"Result: rows=120\n{settings.SHUNTER_URL}/jobs/{job.pk}/" in mail.body
    assert str(owner.get("/status/").context["site_status"]["unread"]) == "1"
    assert "New: " in owner.get("/notifications/").text
    assert "New: " not in owner.get("/notifications/").text


def test_a_result_that_its_owner_has_seen_is_not_told(cast):
    seen, seen_by_staff = (watched(cast.owner, finished_at=timezone.now()) for _ in range(2))
    notify()
    cast.owner.get(f"/jobs/{seen.pk}/")
    cast.staff.get(f"/jobs/{seen_by_staff.pk}/")
    Job.objects.update(finished_at=timezone.now() - notices.GRACE)
    notify()
    assert [notice.job for notice in Notice.objects.all()] == [seen_by_staff]


def test_a_batch_is_one_notice_and_another_after_a_retry(owner):
    earlier = timezone.now() - notices.GRACE
    batch = rows.batch(
        owner.user, "succeeded", "failed", finished_at=earlier, notify=True, skipped=5
    )
    watch(owner.user, batches=[batch.pk])
    notify()
    owner.post(f"/jobs/retry/?batch={batch.pk}", {"newest": 10**9})
    notify()
    batch.jobs.update(state="succeeded", finished_at=earlier)
    notify()
    assert list(Notice.objects.order_by("id").values_list("label", "detail")) == [
        ("failed", "1 succeeded, 1 failed, 5 skipped"),
        ("succeeded", "2 succeeded, 5 skipped"),
    ]


def test_a_deadline_at_risk_is_told_once_for_a_job_and_for_a_batch(owner):
    soon = timezone.now() + timedelta(minutes=1)
    job, batch = watched(owner, "queued", deadline=soon), rows.batch(owner.user)
    watch(owner.user, batches=[batch.pk])
    others = [rows.job(owner.user, deadline=soon, batch=each) for each in (batch, batch, None)]
    rows.lead(at_risk=[each.pk for each in (job, *others, watched(owner, "queued"))])
    notify()
    notify()
    assert sorted(Notice.objects.values_list("title", flat=True)) == [
        f"{batch} may miss its deadline",
        f"{job} (everyday.add) may miss its deadline",
    ]


def test_an_ending_is_told_at_once_however_many_watches_wait(owner):
    waiting = past.waiting(count=6_000, owner=owner.user)
    Watch.objects.bulk_create(Watch(owner=owner.user, job=job) for job in Job.objects.all())
    ended = watched(owner)
    notices.tell_of_endings()
    assert Notice.objects.get().job == ended
    assert Watch.objects.filter(job=waiting).exists()


def test_one_users_flood_delays_no_email_to_another(cast, mailoutbox):
    job = rows.job(cast.owner.user, "failed")
    Notice.objects.bulk_create(Notice(owner=job.owner, job=job, title="A") for _ in range(3_000))
    watched(cast.other)
    notify()
    assert [mail.to for mail in mailoutbox] == [["owner@example.com"], ["other@example.com"]]
    assert mailoutbox[0].subject == "A, and 2,999 more"


def test_an_email_is_given_up_after_days(owner, mailoutbox):
    job = rows.job(owner.user, "failed")
    Notice.objects.create(owner=owner.user, job=job, created_at=timezone.now() - 2 * emails.GIVE_UP)
    emails.send_due()
    assert (mailoutbox, Notice.objects.get().email_at) == ([], None)


def test_many_notices_are_one_email_to_each_user(cast, mailoutbox):
    for _ in range(emails.LISTED + 5):
        watched(cast.owner, type="two\nlines")
    watched(cast.other)
    cast.staff.user.email = ""
    cast.staff.user.save()
    watched(cast.staff)
    notify()
    assert [mail.to for mail in mailoutbox] == [["owner@example.com"], ["other@example.com"]]
    assert mailoutbox[0].subject.endswith("(two lines) succeeded, and 24 more")
    assert not Notice.objects.exclude(email_at=None).exists()


def test_an_email_outlasts_a_dead_mail_server(owner, mailoutbox):
    watched(owner)
    with dead_mail_server():
        notify()
    notify()
    assert (len(mailoutbox), Notice.objects.get().email_at > timezone.now()) == (0, True)
    Notice.objects.update(email_at=timezone.now())
    notify()
    assert len(mailoutbox) == 1


def test_old_notices_and_watches_of_deleted_jobs_are_dropped(owner):
    kept = watched(owner, "queued")
    watch(owner.user, jobs=[kept.pk + 1])
    for age in (notices.KEPT, timedelta()):
        Notice.objects.create(owner=owner.user, job=kept, created_at=timezone.now() - age)
    notices.forget_old()
    assert (Watch.objects.get().job, Notice.objects.count()) == (kept, 1)


def test_a_job_is_told_when_all_its_descendants_have_ended_and_again_after_a_retry(owner):
    def end(job, state):
        ended = timezone.now() - notices.GRACE
        Job.objects.filter(pk=job.pk).update(state=state, finished_at=ended, error="No printer")
        notify()

    parent = watched(owner, other_options={"notify": True})
    child = rows.job(owner.user, parent=parent)
    owner.get(f"/jobs/{parent.pk}/")
    notify()
    report = rows.job(owner.user, parent=child)
    end(child, "succeeded")
    assert not Notice.objects.exists()
    end(report, "failed")
    notice = Notice.objects.get()
    assert (notice.job, notice.label) == (parent, "failed")
    assert notice.title.endswith("succeeded, with 1 follow-up job failed")
    assert f"{report} (everyday.add) failed: No printer" in notice.detail

    control.retry(Job.objects.filter(pk=report.pk), owner.user)
    end(report, "succeeded")
    assert Notice.objects.latest("pk").label == "succeeded"


def test_a_batch_is_told_of_what_its_jobs_submitted(owner):
    batch = rows.batch(owner.user, "succeeded", finished_at=timezone.now() - notices.GRACE)
    rows.job(owner.user, parent=rows.job(owner.user, "succeeded"))  # no descendant of it
    rows.job(owner.user, "failed", parent=rows.job(owner.user, "succeeded", batch=batch))
    watch(owner.user, batches=[batch.pk])
    notify()
    assert Notice.objects.get().title.endswith("has finished, with 1 follow-up job failed")


def test_a_job_that_cannot_start_in_time_is_told_unless_there_is_long_to_go(owner):
    soon, later = (timezone.now() + timedelta(minutes=each) for each in (30, 600))
    told = [
        watched(owner, "new", deadline=soon, start_at=later),
        watched(owner, "rejected", deadline=later),
        watched(owner, "queued", deadline=soon),
    ]
    watched(owner, "new", deadline=later, start_at=soon)
    rows.lead(at_risk=[told[-1].pk, watched(owner, "queued", deadline=later).pk])
    notify()
    assert {notice.job for notice in Notice.objects.all()} == set(told)


def test_nobody_is_told_of_their_own_cancel(cast):
    def cancel(job, by=cast.owner):
        control.cancel(Job.objects.filter(pk=job.pk), by.user)

    user, parent = cast.owner.user, watched(cast.owner)
    whole, partly = (rows.batch(user, "queued", "queued") for _ in range(2))
    watch(user, batches=[whole.pk, partly.pk])
    running = rows.running(user)
    watch(user, jobs=[running.pk])
    own = [watched(cast.owner, "queued"), running, rows.job(user, parent=parent)]
    for job in (*own, *whole.jobs.all(), partly.jobs.first()):
        cancel(job)
    by_staff = watched(cast.owner, "queued")
    cancel(by_staff, by=cast.staff)
    assert {each.job or each.batch for each in Watch.objects.all()} == {partly, by_staff}
