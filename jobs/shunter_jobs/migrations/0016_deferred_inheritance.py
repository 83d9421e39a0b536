from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shunter", "0015_job_trace"),
    ]

    operations = [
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
    ]
