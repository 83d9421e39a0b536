import django.contrib.postgres.indexes
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import shunter_jobs.models.fields

# Jobs are cancelled, failed and retried in many statements, and the totals must miss none.
LEDGER_TRIGGER = """
    CREATE FUNCTION shunter_write_ledger_entry() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        withdraws boolean := OLD.state IN ('failed', 'cancelled');
        job record;
    BEGIN
        IF withdraws THEN job := OLD; ELSE job := NEW; END IF;
        IF job.state = 'failed' OR job.deadline IS NOT NULL THEN
            INSERT INTO shunter_ledgerentry (withdraws, job_id, type, state, error, priority,
                attempts_ended, ready_at, started_at, finished_at, deadline)
            VALUES (withdraws, job.id, job.type, job.state, left(job.error, 300), job.priority,
                job.attempts_ended, coalesce(job.ready_at, job.created_at), job.started_at,
                job.finished_at, job.deadline);
        END IF;
        RETURN NULL;
    END $$;

    CREATE TRIGGER shunter_ledger_entry AFTER UPDATE OF state ON shunter_job FOR EACH ROW
    WHEN ((OLD.state IN ('failed', 'cancelled')) <> (NEW.state IN ('failed', 'cancelled')))
    EXECUTE FUNCTION shunter_write_ledger_entry()
"""

# Cancelled jobs were never counted, nor were failures that the roll-up had yet to reach.
UNCOUNTED_ENDINGS = """
    INSERT INTO shunter_ledgerentry (withdraws, job_id, type, state, error, priority,
        attempts_ended, ready_at, started_at, finished_at, deadline)
    SELECT false, id, type, state, left(error, 300), priority, attempts_ended,
        coalesce(ready_at, created_at), started_at, finished_at, deadline
    FROM shunter_job
    WHERE state = 'cancelled' AND deadline IS NOT NULL OR state = 'failed' AND (id, attempts_ended) IN (
        SELECT job_id, number FROM shunter_attempt
        WHERE id > coalesce((SELECT last_attempt FROM shunter_ledger), 0)
    )
"""

AUDITED_JOBS = r"""
    UPDATE shunter_auditrecord SET jobs = ('{[' || job || ',' || job || ']}')::int8multirange
    FROM (SELECT id, substring(what, ' job (\d{1,18})$') FROM shunter_auditrecord) named(record, job)
    WHERE id = record AND job IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("shunter", "0003_forecast"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="GroupQuota",
            fields=[
                (
                    "group",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="auth.group",
                    ),
                ),
                (
                    "waiting_quota",
                    models.PositiveIntegerField(
                        help_text="How many jobs each member may have waiting. Of several groups the largest holds."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LedgerEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("withdraws", models.BooleanField()),
                ("job_id", models.BigIntegerField()),
                ("type", models.TextField()),
                ("state", models.TextField()),
                ("error", models.TextField()),
                ("priority", models.PositiveSmallIntegerField()),
                ("attempts_ended", models.PositiveIntegerField()),
                ("ready_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField()),
                ("deadline", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="OwnedType",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("type", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="jobs",
            field=shunter_jobs.models.fields.IdRanges(
                blank=True, help_text="Those that it changed.", null=True
            ),
        ),
        migrations.AddField(
            model_name="ledger",
            name="uncounted_jobs",
            field=models.TextField(
                db_default="{[1,)}",
                help_text="A multirange of the ids not yet counted as submitted.",
            ),
        ),
        migrations.AddField(
            model_name="ledger",
            name="withdrawn",
            field=models.BinaryField(db_default=b"{}", help_text="All that retries took back."),
        ),
        migrations.AddField(
            model_name="watch",
            name="awaited",
            field=models.BigIntegerField(
                blank=True,
                help_text="A descendant that was unfinished at the last look.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="account",
            name="waiting_quota",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Empty: that of their groups, else the configuration's.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="ledger",
            name="totals",
            field=models.BinaryField(default=b"{}", help_text="All that was ever added."),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=django.contrib.postgres.indexes.GistIndex(
                fields=["jobs"], name="shunter_audit_jobs"
            ),
        ),
        migrations.AddField(
            model_name="ownedtype",
            name="owner",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddConstraint(
            model_name="ownedtype",
            constraint=models.UniqueConstraint(
                fields=("owner", "type"), name="shunter_ownedtype_once"
            ),
        ),
        migrations.RunSQL([LEDGER_TRIGGER], "DROP FUNCTION shunter_write_ledger_entry CASCADE"),
        migrations.RunSQL([UNCOUNTED_ENDINGS, AUDITED_JOBS], migrations.RunSQL.noop),
    ]
