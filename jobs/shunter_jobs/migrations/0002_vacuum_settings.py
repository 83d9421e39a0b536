from django.db import migrations

# By default Postgres vacuums a table once a fifth of it is dead. With a long history that is
# millions of dead entries in the small indexes that the dispatcher reads all the time.
_DEAD_ROWS = {
    "shunter_job": 100_000,
    "shunter_change": 1_000,
    "shunter_grant": 1_000,
}


class Migration(migrations.Migration):
    dependencies = [("shunter", "0001_initial")]

    operations = [
        migrations.RunSQL(
            f"""
            ALTER TABLE {table} SET (
                autovacuum_vacuum_scale_factor = 0.01,
                autovacuum_vacuum_threshold = {rows},
                autovacuum_vacuum_cost_limit = 1000,
                vacuum_truncate = off  -- it locks the table against every reader
            )
            """,
            migrations.RunSQL.noop,
        )
        for table, rows in _DEAD_ROWS.items()
    ]
