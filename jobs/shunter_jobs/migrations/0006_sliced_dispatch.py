import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

# Jobs that are blocked have their dependencies reviewed once more, and each needs a change for that.
REVIEW_BLOCKED_JOBS = """
    UPDATE shunter_change SET kind = 'jobs', turn = 1 WHERE kind = 'bulk';
    UPDATE shunter_job SET has_parents = true
    WHERE state <> 'succeeded' AND id IN (SELECT job_id FROM shunter_dependency);
    WITH marked AS (
        UPDATE shunter_job SET review_from = 0
        WHERE blocked AND state <> 'succeeded'
            AND (state = 'new' OR id IN (SELECT job_id FROM shunter_dependency WHERE open))
        RETURNING id
    )
    INSERT INTO shunter_change (kind, ids, turn)
    SELECT 'jobs', array_agg(id), turn
    FROM (SELECT id, row_number() OVER (ORDER BY id) / 500 AS turn FROM marked) numbered
    GROUP BY turn
"""


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0005_skipped_rows"),
    ]

    operations = [
        migrations.RenameField("change", "job_ids", "ids"),
        migrations.RenameField("job", "setbacks", "retry_counters"),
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
            ],
        ),
        migrations.RemoveIndex(
            model_name="change",
            name="shunter_change_kind",
        ),
        migrations.RemoveIndex(
            model_name="dependency",
            name="shunter_dependency_parent",
        ),
        migrations.RemoveIndex(
            model_name="dependency",
            name="shunter_dependency_batch",
        ),
        migrations.RemoveField(
            model_name="job",
            name="parents_bytes",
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
            model_name="workergroup",
            name="dedicated_only",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Its workers are given no general jobs, only those dedicated to this group.",
            ),
        ),
        migrations.AlterField(
            model_name="change",
            name="kind",
            field=models.TextField(
                choices=[
                    ("jobs", "Jobs"),
                    ("batches", "Batches"),
                    ("dependencies", "Dependencies"),
                    ("job_dependants", "Job Dependants"),
                    ("batch_dependants", "Batch Dependants"),
                    ("batch_members", "Batch Members"),
                    ("config", "Config"),
                    ("reset", "Reset"),
                ]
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
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["turn", "id"], name="shunter_change_turn"),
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
            model_name="childslice",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="shunter.job",
            ),
        ),
        migrations.AddConstraint(
            model_name="childslice",
            constraint=models.UniqueConstraint(
                fields=("job", "grant_id", "position"), name="shunter_childslice_once"
            ),
        ),
        migrations.RunSQL(REVIEW_BLOCKED_JOBS, migrations.RunSQL.noop),
    ]
