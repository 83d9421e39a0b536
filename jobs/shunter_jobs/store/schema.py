"""Whether the database has this version's tables. This module needs no `django.setup()`."""

from django.db import connection

BEHIND = "Shunter's tables are missing or out of date."


def is_behind() -> bool:
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes("shunter")))
