import pytest

from shunter_jobs.maintenance import retention, tasks
from shunter_jobs.models import Config, Token
from shunter_jobs.queries import filters
from shunter_jobs.store import arrivals, rollup, sql
from shunter_jobs.store.lease import Lease
from tests.harness.reading import rows_read, start_afresh
from tests.monitoring import past

JOBS = 20_000
PAGES = [
    "/dashboard/",
    "/dashboard/?window=30d",
    "/metrics",
    "/api/v1/report",
    "/admin/shunter/job/",
    "/admin/shunter/job/?state=succeeded",
    "/admin/shunter/job/?state=failed&type=report",
    "/admin/shunter/job/?type=rare",
    "/admin/shunter/job/?q=12",
    "/admin/shunter/rejectedjob/",
]


@pytest.mark.django_db
def test_no_page_and_no_idle_task_reads_through_history(admin_client, admin_user, monkeypatch):
    start_afresh()
    monkeypatch.setattr(filters, "WINDOW_ENTRIES", 200)
    past.worker()
    sql.run(
        """
        WITH job AS (
            INSERT INTO shunter_job (type, args, state, attempts_ended, started_at, finished_at)
            SELECT 'report', '{}', 'succeeded', 1, now(), now() FROM generate_series(1, %(jobs)s)
            RETURNING id
        )
        INSERT INTO shunter_attempt (
            job_id, number, worker_id, outcome, started_at, finished_at, seconds, expected_seconds,
            cpus, memory, error, traceback
        )
        SELECT id, 1, 'w1', 'succeeded', now(), now(), 0, 0, 1, 1, '', '' FROM job
        """,
        jobs=JOBS,
    )
    sql.run("ANALYZE shunter_job, shunter_attempt")
    rollup.roll_up()
    arrivals.count_submitted()
    Config(pk=1, retention_days=30).save()
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 500)
    headers = {"Authorization": f"Bearer {Token.issue(admin_user, 'test')}"}

    for address in PAGES:
        before = rows_read()
        assert admin_client.get(address, headers=headers).status_code == 200
        assert rows_read() - before < JOBS / 20, address
    for _, task in tasks.of_leader(Lease.acquire("test", 600)):
        before = rows_read()
        task()
        assert rows_read() - before < JOBS / 20, task
