"""Whether work can flow. Anyone may read these words, so they name no host and no user."""

from django.db import Error

from shunter_jobs.models import Leader

PROBLEMS = {
    "database": "Postgres cannot be reached, or Shunter's tables are missing. No job can start.",
    "dispatcher": "No dispatcher is running, so no job can start. Run `shunter dispatcher`.",
    "broker": "The dispatcher cannot hear RabbitMQ, so no job can start. Check that RabbitMQ runs "
    "and has no memory or disk alarm.",
}


def failing_part() -> str | None:
    """The first of `PROBLEMS` that holds."""
    try:
        leader = Leader.current()
    except Error:
        return "database"
    if leader is None:
        return "dispatcher"
    return None if leader.hears_broker else "broker"
