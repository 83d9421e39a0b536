import psycopg

from tests.harness import eventually


def wait_until(site, question):
    """On one connection: a new one for each look would take CPU from the contender."""
    with psycopg.connect(site.database_url, autocommit=True) as connection:
        eventually(lambda: connection.execute(f"SELECT {question}").fetchone()[0], 600)
