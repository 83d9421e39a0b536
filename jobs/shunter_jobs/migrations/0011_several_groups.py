import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0010_shared_processes"),
    ]

    operations = [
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
    ]
