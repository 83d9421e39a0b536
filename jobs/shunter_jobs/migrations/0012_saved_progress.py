import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import shunter_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0011_several_groups"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="dependency",
            name="step",
            field=models.BigIntegerField(
                blank=True, help_text="The wait of a durable job that it lasts for.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="saved_seconds",
            field=models.FloatField(
                blank=True, help_text="The time of its attempts whose progress is saved.", null=True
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
        migrations.AlterField(
            model_name="change",
            name="kind",
            field=models.TextField(
                choices=[
                    ("jobs", "Jobs"),
                    ("batches", "Batches"),
                    ("dependencies", "Dependencies"),
                    ("events", "Events"),
                    ("job_dependants", "Job Dependants"),
                    ("batch_dependants", "Batch Dependants"),
                    ("batch_members", "Batch Members"),
                    ("config", "Config"),
                    ("reset", "Reset"),
                ]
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
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(fields=["job", "serial"], name="shunter_step_serial"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("finished_at", None)),
                fields=["job", "until"],
                name="shunter_step_open",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("child__isnull", False)),
                fields=["child"],
                name="shunter_step_child",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("child_batch__isnull", False)),
                fields=["child_batch"],
                name="shunter_step_child_batch",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("job", "key"), name="shunter_step_once"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["job", "step", "id"], name="shunter_event_job"),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("job", "idempotency_key"),
                name="shunter_event_once",
            ),
        ),
    ]
