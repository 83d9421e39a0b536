from django.db import migrations

# Postgres's own method takes longer over a result of a few kilobytes than all else that stores it.
_LZ4 = """
    DO $$ BEGIN
        ALTER TABLE shunter_job ALTER args SET COMPRESSION lz4, ALTER result SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL;  -- this server was built without it
    END $$
"""


class Migration(migrations.Migration):
    dependencies = [("shunter", "0012_saved_progress")]

    operations = [migrations.RunSQL([_LZ4], migrations.RunSQL.noop)]
