from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0006_sliced_dispatch"),
    ]

    operations = [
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
    ]
