import json
import zlib
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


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
        ("shunter", "0004_totals_audit_and_quotas"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            "batch",
            "skipped",
            models.PositiveIntegerField(db_default=0, default=0, help_text="Bad rows of its file."),
        ),
        migrations.AddField(
            "batch",
            "left_out",
            models.PositiveIntegerField(
                db_default=0, default=0, help_text="Rows of its file that had run already."
            ),
        ),
        migrations.CreateModel(
            "RowFingerprint",
            [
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
        migrations.RunPython(count_skipped_rows, migrations.RunPython.noop),
    ]
