"""Thirty days of finished jobs, as lopsided as real ones, and a few that still wait.

The oldest fifth is unlike the rest, which is what misleads a query planner: it belongs to
"former", is of the type "bulky", and holds every cancelled job. "rare" owns the first hundred jobs,
"busy" half of the later ones, and "light" one in fifty. 200 in all are of the type "stamp".
Half of the jobs are in batches of 1,000, and a tenth, in the middle, in one large batch.
"""

from concurrent.futures import ThreadPoolExecutor

OWNERS = ("busy", "light", "rare", "former")
LARGE_BATCH, SMALL_BATCH = 1, 2

_JOBS = f"""
    INSERT INTO shunter_job (type, args, owner_id, batch_id, parent_id, "group", state,
        attempts_ended, result, error, created_at, ready_at, started_at, finished_at)
    SELECT
        CASE WHEN old THEN 'bulky' WHEN mod(n, %(count)s / 250) = 0 THEN 'stamp'
            ELSE (ARRAY['nothing', 'nap', 'short', 'long'])[1 + mod(turn / 7, 4)] END,
        '{{"number":' || n || '}}',
        CASE WHEN n <= 100 THEN %(rare)s WHEN old OR n > %(count)s - 10 THEN %(former)s
            WHEN mod(turn, 2) = 1 THEN %(busy)s WHEN mod(n, 26) = 0 AND batch IS NULL THEN %(light)s
            WHEN mod(turn, 6) > 0 THEN %(staff)s END,
        batch,
        CASE WHEN batch IS NULL AND mod(n, 100) BETWEEN 1 AND 9 AND n > 100 THEN n / 100 * 100 END,
        CASE WHEN mod(n, 13) = 0 THEN 'gpu' ELSE '' END,
        state,
        CASE state WHEN 'cancelled' THEN 0 WHEN 'failed' THEN 2 ELSE 1 END,
        CASE WHEN state = 'succeeded' THEN n::text END,
        CASE WHEN state = 'failed' THEN 'KeyError: ' || n ELSE '' END,
        at, at, CASE WHEN state <> 'cancelled' THEN at + wait END, at + wait + '1s'
    FROM generate_series(1, %(count)s) n,
        LATERAL (
            SELECT n <= %(count)s / 5, mod(n, 5) * interval '3s',
                now() - interval '1 min' - interval '720h' * (1 - n::float / %(count)s),
                CASE WHEN n::float / %(count)s BETWEEN 0.5 AND 0.6 THEN {LARGE_BATCH}
                    WHEN mod((n - 1) / 1000, 2) = 1 AND n <= %(count)s - 10
                    THEN {SMALL_BATCH} + (n - 1) / 2000 END
            OFFSET 0
        ) place(old, wait, at, batch),
        LATERAL (
            SELECT coalesce(batch, n), CASE WHEN mod(n, 97) = 0 THEN 'failed'
                WHEN old AND mod(n, 7) = 0 THEN 'cancelled' ELSE 'succeeded' END
        ) fate(turn, state)
"""
_WAITING = """
    INSERT INTO shunter_job (type, args, owner_id, state, ready_at)
    SELECT 'nap', '{}', %(busy)s, 'queued', now() FROM generate_series(1, 200)
"""
_ATTEMPTS = """
    INSERT INTO shunter_attempt (job_id, number, worker_id, outcome, started_at, finished_at,
        seconds, expected_seconds, cpus, memory, error, traceback)
    SELECT id, generate_series(1, attempts_ended), (SELECT min(id) FROM shunter_worker), state,
        started_at, finished_at, 1, 1, 1, 1, error, error
    FROM shunter_job;

    INSERT INTO shunter_ledgerentry (withdraws, job_id, type, state, error, priority,
        attempts_ended, ready_at, started_at, finished_at)
    SELECT false, id, type, state, error, priority, attempts_ended, ready_at, started_at,
        finished_at
    FROM shunter_job WHERE state = 'failed'
"""
# Every table that grows with the jobs, at so many jobs to a row.
_THE_REST = """
    INSERT INTO shunter_batch (id, owner_id, name, total, idempotency_key, fingerprint, notify,
        created_at, finished_at)
    SELECT batch_id, min(owner_id), '', count(*), '', '', false, min(created_at), max(finished_at)
    FROM shunter_job WHERE batch_id IS NOT NULL GROUP BY batch_id ORDER BY batch_id;

    CREATE TEMPORARY TABLE sample AS SELECT * FROM shunter_job WHERE mod(id, 25) = 0 ORDER BY id;
    INSERT INTO shunter_logpiece (job_id, attempt, position, text)
    SELECT id, 1, 0, 'Done.' FROM sample;
    INSERT INTO shunter_dependency (job_id, parent_id, must_succeed, open)
    SELECT id, id - 1, false, false FROM sample;
    INSERT INTO shunter_notice (owner_id, job_id, label, title, detail, created_at, read, email_at)
    SELECT owner_id, id, state, type, error, finished_at, type <> 'bulky', NULL
    FROM sample WHERE owner_id IS NOT NULL AND finished_at IS NOT NULL;
    INSERT INTO shunter_storedfile (id, owner_id, name, size, location)
    SELECT md5(id::text), owner_id, 'notes.txt', id, id FROM sample;
    INSERT INTO shunter_auditrecord (at, who, what)
    SELECT created_at, 'busy', 'retried job ' || id FROM sample WHERE mod(id, 1000) = 0;
    INSERT INTO shunter_alert (kind, subject, message, count, closed_at, due_at)
    SELECT 'failure', type, args, 1, created_at, NULL FROM sample WHERE mod(id, 500) = 0;
    INSERT INTO shunter_worker (id, name, "group", host, release, slots, resources, types,
        last_status, drain_requested, lost, ended_at)
    SELECT 'past-' || sample.id, name, worker."group", host, release, slots, resources, types,
        last_status, false, false, created_at
    FROM sample, shunter_worker worker WHERE mod(sample.id, 250) = 0
"""
_ROLL_UP = """
from shunter_site.startup import setup_django; setup_django()
from shunter_jobs.store import arrivals, rollup; rollup.roll_up(); arrivals.count_submitted()
"""


def fill(site, count):
    """The site needs one worker's row, and the users in `OWNERS` and "staff"."""
    values = dict(site.sql("SELECT username, id FROM auth_user")) | {"count": count}
    # Building an index takes a fraction of the time that keeping it up does.
    indexes = site.sql(
        "SELECT indexname, indexdef FROM pg_indexes "
        "WHERE tablename = 'shunter_job' AND indexname NOT LIKE '%pkey'"
    )
    site.sql(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    site.sql(_JOBS, values)
    site.sql(_WAITING, values)

    def add_attempts():
        site.sql(_ATTEMPTS)
        site.sql("VACUUM ANALYZE shunter_attempt")
        site.python("-c", _ROLL_UP, timeout=None, check=True)

    with ThreadPoolExecutor() as pool:
        attempts = pool.submit(add_attempts)
        site.sql(_THE_REST)
        site.sql(";".join(["SET maintenance_work_mem = '512MB'", *(made for _, made in indexes)]))
        attempts.result()
    site.sql("VACUUM ANALYZE")
