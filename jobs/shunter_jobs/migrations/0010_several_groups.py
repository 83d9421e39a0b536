import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0009_priority_caps_and_target_wait"),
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
