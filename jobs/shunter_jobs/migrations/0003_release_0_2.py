"""From 0.1.0 to 0.2.0. No step may rewrite the jobs or their attempts, which can be millions."""

import json
import zlib
from typing import Any

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import shunter_jobs.models.fields

# Postgres's own method takes longer over a result of a few kilobytes than all else that stores it.
FASTER_COMPRESSION = """
    DO $$ BEGIN
        ALTER TABLE shunter_job ALTER args SET COMPRESSION lz4, ALTER result SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL;  -- this server was built without it
    END $$
"""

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

# A copy of the database knows nothing of the ids that were given out after it was made. So in a copy
# they skip 100,000 for each second since its last job, which is more than the original can have
# used. A dump is known by its new server or table. Any other copy goes through recovery, which
# resets an unlogged sequence. Sequences join no transaction, so a rollback undoes nothing here.
# The check reads a file, so each connection makes it once.
SKIP_LOST_IDS = """
    CREATE FUNCTION shunter_this_copy() RETURNS bigint LANGUAGE sql RETURN (
        SELECT system_identifier # 'shunter_job'::regclass::bigint FROM pg_control_system()
    );
    CREATE UNLOGGED SEQUENCE shunter_known_copy MINVALUE -9223372036854775808;
    SELECT setval('shunter_known_copy', shunter_this_copy());

    CREATE FUNCTION shunter_skip_lost_ids() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path FROM CURRENT AS $$
    DECLARE
        copy bigint := shunter_this_copy();
    BEGIN
        PERFORM set_config('shunter.checked', 'shunter_job'::regclass::oid::text, false);
        IF (SELECT last_value FROM shunter_known_copy) = copy THEN RETURN NULL; END IF;
        BEGIN
            PERFORM pg_advisory_xact_lock(copy);
            IF (SELECT last_value FROM shunter_known_copy) <> copy THEN
                PERFORM setval(ids, ((nextval(ids) + greatest(lost, 0)) / 1000000 + 2) * 1000000)
                FROM unnest(ARRAY['shunter_job', 'shunter_batch']) name,
                    pg_get_serial_sequence(name, 'id') ids,
                    coalesce(
                        (SELECT created_at FROM shunter_job ORDER BY id DESC LIMIT 1),
                        (SELECT min(applied) FROM django_migrations WHERE app = 'shunter')
                    ) since,
                    CAST(date_part('epoch', clock_timestamp() - since) * 1e5 AS bigint) lost;
                PERFORM setval('shunter_known_copy', copy);
            END IF;
            RAISE EXCEPTION 'This frees the lock, which would last until the commit.';
        EXCEPTION WHEN raise_exception THEN RETURN NULL;
        END;
    END $$;

    CREATE TRIGGER shunter_lost_ids BEFORE INSERT ON shunter_job
    WHEN (current_setting('shunter.checked', true) IS DISTINCT FROM 'shunter_job'::regclass::oid::text)
    EXECUTE FUNCTION shunter_skip_lost_ids();
    CREATE TRIGGER shunter_lost_ids BEFORE INSERT ON shunter_batch
    EXECUTE FUNCTION shunter_skip_lost_ids()
"""

# Cancelled jobs were never counted, nor were failures that the roll-up had yet to reach.
UNCOUNTED_ENDINGS = """
    INSERT INTO shunter_ledgerentry (withdraws, job_id, type, state, error, priority,
        attempts_ended, ready_at, started_at, finished_at, deadline)
    SELECT false, id, type, state, left(error, 300), priority, attempts_ended,
        coalesce(ready_at, created_at), started_at, finished_at, deadline
    FROM shunter_job job
    WHERE state = 'cancelled' AND deadline IS NOT NULL OR state = 'failed' AND (
        SELECT id FROM shunter_attempt WHERE job_id = job.id AND number = job.attempts_ended
    ) > coalesce((SELECT last_attempt FROM shunter_ledger), 0)
"""

AUDITED_JOBS = r"""
    UPDATE shunter_auditrecord SET jobs = ('{[' || job || ',' || job || ']}')::int8multirange
    FROM (SELECT id, substring(what, ' job (\d{1,18})$') FROM shunter_auditrecord) named(record, job)
    WHERE id = record AND job IS NOT NULL
"""

# Jobs that are blocked have their dependencies reviewed once more, and each needs a change for that.
REVIEW_BLOCKED_JOBS = """
    UPDATE shunter_change SET kind = 'jobs', turn = 1 WHERE kind = 'bulk';
    UPDATE shunter_job SET has_parents = true
    WHERE state <> 'succeeded' AND id IN (SELECT job_id FROM shunter_dependency);
    WITH marked AS (
        UPDATE shunter_job SET review_from = 0
        WHERE blocked AND state <> 'succeeded' AND (state = 'new' OR EXISTS (
            SELECT FROM shunter_dependency WHERE job_id = shunter_job.id AND open
        ))
        RETURNING id
    )
    INSERT INTO shunter_change (kind, ids, turn)
    SELECT 'jobs', array_agg(id), turn
    FROM (SELECT id, row_number() OVER (ORDER BY id) / 500 AS turn FROM marked) numbered
    GROUP BY turn
"""


def count_skipped_rows(apps: Any, _editor: Any) -> None:
    batches = apps.get_model("shunter", "Batch").objects
    chunks = apps.get_model("shunter", "RowChunk").objects
    for id in chunks.values_list("id", flat=True):
        chunk = chunks.get(id=id)
        rows = json.loads(zlib.decompress(chunk.rows))
        if skipped := sum(isinstance(link, str) for _, link, *_ in rows):
            batches.filter(id=chunk.batch_id).update(skipped=models.F("skipped") + skipped)


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("shunter", "0002_storage_settings"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RenameField(
            model_name="snapshot",
            old_name="outlook",
            new_name="forecast",
        ),
        migrations.AddField(
            model_name="auditrecord",
            name="jobs",
            field=shunter_jobs.models.fields.IdRanges(
                blank=True, help_text="Those that it changed.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="auditrecord",
            index=django.contrib.postgres.indexes.GistIndex(
                fields=["jobs"], name="shunter_audit_jobs"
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
        migrations.AlterField(
            model_name="ledger",
            name="totals",
            field=models.BinaryField(default=b"{}", help_text="All that was ever added."),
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
        migrations.AddField(
            model_name="account",
            name="priority_cap",
            field=models.PositiveSmallIntegerField(
                blank=True,
                help_text="Their jobs' highest priority. Empty: that of their groups.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(10),
                ],
            ),
        ),
        migrations.AddField(
            model_name="batch",
            name="skipped",
            field=models.PositiveIntegerField(
                db_default=0, default=0, help_text="Bad rows of its file."
            ),
        ),
        migrations.AddField(
            model_name="batch",
            name="left_out",
            field=models.PositiveIntegerField(
                db_default=0, default=0, help_text="Rows of its file that had run already."
            ),
        ),
        migrations.RenameField(
            model_name="change",
            old_name="job_ids",
            new_name="ids",
        ),
        migrations.RemoveIndex(
            model_name="change",
            name="shunter_change_kind",
        ),
        migrations.AddField(
            model_name="change",
            name="cursors",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), db_default=[], size=None
            ),
        ),
        migrations.AddField(
            model_name="change",
            name="turn",
            field=models.IntegerField(blank=True, db_default=0, null=True),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["turn", "id"], name="shunter_change_turn"),
        ),
        migrations.AlterField(
            model_name="change",
            name="kind",
            field=models.TextField(
                choices=[
                    ("jobs", "Jobs"),
                    ("batches", "Batches"),
                    ("dependencies", "Dependencies"),
                    ("inheritance", "Inheritance"),
                    ("events", "Events"),
                    ("members", "Members"),
                    ("job_dependants", "Job Dependants"),
                    ("batch_dependants", "Batch Dependants"),
                    ("batch_members", "Batch Members"),
                    ("tree_members", "Tree Members"),
                    ("memberships", "Memberships"),
                    ("config", "Config"),
                    ("reset", "Reset"),
                ]
            ),
        ),
        migrations.RenameField(
            model_name="job",
            old_name="setbacks",
            new_name="retry_counters",
        ),
        migrations.RemoveField(
            model_name="job",
            name="parents_bytes",
        ),
        migrations.AddField(
            model_name="job",
            name="has_parents",
            field=models.BooleanField(db_default=False, help_text="It has dependencies."),
        ),
        migrations.AddField(
            model_name="job",
            name="review_from",
            field=models.BigIntegerField(
                blank=True,
                help_text="Its dependencies past this id are yet to be reviewed.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="own_estimate",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="own_size",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("state__in", ["failed", "cancelled"]),
                    models.Q(("idempotency_key", ""), _negated=True),
                ),
                fields=["finished_at"],
                name="shunter_job_keyed_failure",
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="saved_seconds",
            field=models.FloatField(
                blank=True, help_text="The time of its attempts whose progress is saved.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="trace",
            field=shunter_jobs.models.fields.JsonText(
                blank=True, help_text="The headers of its submitter's trace.", null=True
            ),
        ),
        migrations.RemoveIndex(
            model_name="dependency",
            name="shunter_dependency_parent",
        ),
        migrations.RemoveIndex(
            model_name="dependency",
            name="shunter_dependency_batch",
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "id"],
                name="shunter_dependency_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(("parent_batch__isnull", False)),
                fields=["parent_batch", "id"],
                name="shunter_dependency_batch",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(
                    ("open", True), ("parent__isnull", False), ("priority__isnull", False)
                ),
                fields=["parent", "priority"],
                name="shunter_parent_priority",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(
                    ("needed_by__isnull", False), ("open", True), ("parent__isnull", False)
                ),
                fields=["parent", "needed_by"],
                name="shunter_parent_needed_by",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(
                    ("open", True), ("parent_batch__isnull", False), ("priority__isnull", False)
                ),
                fields=["parent_batch", "priority"],
                name="shunter_parent_batch_priority",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(
                    ("needed_by__isnull", False), ("open", True), ("parent_batch__isnull", False)
                ),
                fields=["parent_batch", "needed_by"],
                name="shunter_parent_batch_needed_by",
            ),
        ),
        migrations.AddField(
            model_name="dependency",
            name="step",
            field=models.BigIntegerField(
                blank=True, help_text="The wait of a durable job that it lasts for.", null=True
            ),
        ),
        migrations.AddField(
            model_name="dependency",
            name="tree",
            field=models.BooleanField(
                db_default=False, help_text="With all `parent`'s descendants."
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(("open", True), ("tree", True)),
                fields=["parent", "priority"],
                name="shunter_tree_priority",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(
                condition=models.Q(("open", True), ("tree", True)),
                fields=["parent", "needed_by"],
                name="shunter_tree_needed_by",
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="lost_grant",
            field=models.BigIntegerField(
                blank=True,
                help_text="Of a lost attempt, whose success may yet be reported.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.TextField(
                choices=[
                    ("succeeded", "succeeded"),
                    ("failed", "failed"),
                    ("aborted", "aborted"),
                    ("retry", "retry"),
                    ("waiting", "waiting"),
                    ("timed_out", "timed_out"),
                    ("crashed", "crashed"),
                    ("lost", "lost"),
                    ("out_of_memory", "out_of_memory"),
                    ("preempted", "preempted"),
                    ("handed_back", "handed_back"),
                    ("cancelled", "cancelled"),
                ]
            ),
        ),
        migrations.AddField(
            model_name="workergroup",
            name="dedicated_only",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Its workers are given no general jobs, only those dedicated to this group.",
            ),
        ),
        migrations.AlterField(
            model_name="leader",
            name="epoch",
            field=models.BigIntegerField(unique=True),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="problem",
            field=models.TextField(blank=True, editable=False, help_text="Why it does not run."),
        ),
        migrations.AddField(
            model_name="config",
            name="target_wait",
            field=models.FloatField(
                blank=True,
                help_text="Seconds. The workers needed would start every job this soon. Empty: 600.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(10000000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="grant",
            name="process",
            field=models.BigIntegerField(
                blank=True,
                help_text="Grants in one shared process hold their resources once.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="grant",
            name="progress_by_job",
            field=models.JSONField(
                blank=True,
                db_default={},
                help_text="In a shared process: each one's fraction and note.",
            ),
        ),
        migrations.AddField(
            model_name="worker",
            name="other_groups",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                db_default=[],
                help_text="It runs theirs too.",
                size=None,
            ),
        ),
        migrations.AlterField(
            model_name="fileuse",
            name="role",
            field=models.TextField(
                choices=[
                    ("input", "Input"),
                    ("result", "Result"),
                    ("draft", "Draft"),
                    ("checkpoint", "Checkpoint"),
                    ("step", "Step"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.TextField(
                choices=[
                    ("rejection", "Rejection"),
                    ("stall", "Stall"),
                    ("lost_worker", "Lost worker"),
                    ("no_dispatcher", "No dispatcher"),
                    ("overrun", "Far overrun"),
                    ("failure", "Failure"),
                    ("version_mismatch", "Version mismatch"),
                ]
            ),
        ),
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
                        blank=True,
                        help_text="How many jobs each member may have waiting. The largest of their groups' holds.",
                        null=True,
                    ),
                ),
                (
                    "priority_cap",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="Members' highest priority. The largest of their groups' holds.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10),
                        ],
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
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("owner", "type"), name="shunter_ownedtype_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="RowFingerprint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("value", models.BigIntegerField(db_index=True)),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="shunter.batch",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ChildSlice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("grant_id", models.BigIntegerField()),
                ("position", models.PositiveIntegerField()),
                ("data", models.BinaryField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("job", "grant_id", "position"), name="shunter_childslice_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="shunter.job",
                    ),
                ),
                ("value", shunter_jobs.models.fields.JsonText()),
                ("attempt", models.PositiveIntegerField()),
                ("serial", models.BigIntegerField(help_text="Rises within an attempt.")),
                (
                    "saved_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(db_collation="C")),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("step", "step"),
                            ("submit", "submit"),
                            ("cancel", "cancel"),
                            ("send", "send"),
                            ("sleep", "sleep"),
                            ("event", "event"),
                            ("job", "job"),
                            ("batch", "batch"),
                            ("tree", "tree"),
                        ]
                    ),
                ),
                ("name", models.TextField(blank=True)),
                ("digest", models.TextField(blank=True, db_default="")),
                ("value", shunter_jobs.models.fields.JsonText(blank=True, null=True)),
                ("error", models.TextField(blank=True, db_default="")),
                ("attempt", models.PositiveIntegerField()),
                ("serial", models.BigIntegerField()),
                (
                    "started_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "until",
                    models.DateTimeField(
                        blank=True, help_text="When a wait ends at the latest.", null=True
                    ),
                ),
                (
                    "finished_at",
                    models.DateTimeField(blank=True, help_text="Empty while it waits.", null=True),
                ),
                (
                    "child",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
                (
                    "child_batch",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.batch",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="steps",
                        to="shunter.job",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["job", "serial"], name="shunter_step_serial"),
                    models.Index(
                        condition=models.Q(("finished_at", None)),
                        fields=["job", "until"],
                        name="shunter_step_open",
                    ),
                    models.Index(
                        condition=models.Q(("child__isnull", False)),
                        fields=["child"],
                        name="shunter_step_child",
                    ),
                    models.Index(
                        condition=models.Q(("child_batch__isnull", False)),
                        fields=["child_batch"],
                        name="shunter_step_child_batch",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("job", "key"), name="shunter_step_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("value", shunter_jobs.models.fields.JsonText()),
                ("idempotency_key", models.TextField(blank=True, db_default="")),
                ("sent_by", models.TextField(blank=True)),
                (
                    "sent_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="shunter.job",
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.step",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["job", "step", "id"], name="shunter_event_job")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("idempotency_key", ""), _negated=True),
                        fields=("job", "idempotency_key"),
                        name="shunter_event_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="TreeMember",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "open",
                    models.BooleanField(
                        db_default=True, help_text="It, or a child of it, is yet to come."
                    ),
                ),
                ("failed", models.BooleanField(db_default=False, help_text="Or was cancelled.")),
                (
                    "last_child",
                    models.BigIntegerField(
                        db_default=0, help_text="The last that is a member too."
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["root", "id"], name="shunter_member_root"),
                    models.Index(fields=["job", "id"], name="shunter_member_job"),
                    models.Index(
                        condition=models.Q(("open", True)),
                        fields=["root"],
                        name="shunter_member_open",
                    ),
                    models.Index(
                        condition=models.Q(("failed", True)),
                        fields=["root"],
                        name="shunter_member_failed",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("root", "job"), name="shunter_member_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="UniqueKey",
            fields=[
                ("digest", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["job"], name="shunter_uniquekey_job")],
            },
        ),
        migrations.CreateModel(
            name="StandIn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("row", models.PositiveIntegerField(help_text="Counts from 0.")),
                (
                    "batch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stand_ins",
                        to="shunter.batch",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="shunter.job",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["batch", "id"], name="shunter_standin_batch"),
                    models.Index(fields=["job"], name="shunter_standin_job"),
                ],
            },
        ),
        migrations.AddField(
            model_name="storedfile",
            name="key",
            field=models.TextField(
                blank=True, db_default="", default="", help_text="What encrypts it, if anything."
            ),
        ),
        migrations.AddField(
            model_name="upload",
            name="key",
            field=models.TextField(
                blank=True, db_default="", default="", help_text="What encrypts it, if anything."
            ),
        ),
        migrations.RemoveIndex(model_name="job", name="shunter_job_created"),
        migrations.RemoveIndex(model_name="attempt", name="shunter_attempt_finished"),
        migrations.RunSQL([FASTER_COMPRESSION], migrations.RunSQL.noop),
        migrations.RunSQL([LEDGER_TRIGGER], "DROP FUNCTION shunter_write_ledger_entry CASCADE"),
        migrations.RunSQL(
            [SKIP_LOST_IDS],
            "DROP FUNCTION shunter_skip_lost_ids, shunter_this_copy CASCADE;"
            "DROP SEQUENCE shunter_known_copy",
        ),
        # Django adds some indexes and keys last, and Postgres alters no table with checks pending.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE", migrations.RunSQL.noop),
        migrations.RunSQL(
            [UNCOUNTED_ENDINGS, AUDITED_JOBS, REVIEW_BLOCKED_JOBS], migrations.RunSQL.noop
        ),
        migrations.RunPython(count_skipped_rows, migrations.RunPython.noop),
    ]
