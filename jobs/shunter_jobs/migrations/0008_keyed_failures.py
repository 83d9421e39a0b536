from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0007_own_declarations"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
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
    ]
