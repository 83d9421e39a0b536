from django.db import migrations

import shunter_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0014_trees_and_unique_keys"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="trace",
            field=shunter_jobs.models.fields.JsonText(
                blank=True, help_text="The headers of its submitter's trace.", null=True
            ),
        ),
    ]
