from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("shunter", "0002_storage_settings")]

    operations = [migrations.RenameField("snapshot", "outlook", "forecast")]
