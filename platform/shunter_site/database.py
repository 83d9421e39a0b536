"""How Shunter's own processes connect to Postgres."""

import re
from typing import Any

import dj_database_url

OPTIONS = {
    # In a failover, the address may lead to a standby for a while.
    "target_session_attrs": "read-write",
    # Without these, a server that vanishes blocks its clients for a quarter of an hour or more.
    "connect_timeout": 5,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def settings_for(url: str) -> dict[str, Any]:
    """Django's settings for an address, which may list hosts: `postgresql://a:5432,b:5433/name`."""
    login, hosts, rest = re.split(r"(?:(?<=//)|(?<=@))([^/?@]*)(?=[/?]|$)", url, maxsplit=1)
    database: dict[str, Any] = dict(dj_database_url.parse(login + hosts.split(",")[0] + rest))
    if "," in hosts:
        from psycopg.conninfo import conninfo_to_dict

        listed = conninfo_to_dict(f"postgresql://{hosts}")
        database |= {"HOST": listed["host"], "PORT": listed.get("port", "")}
    return database | {
        "OPTIONS": OPTIONS | database.get("OPTIONS", {}),
        "DISABLE_SERVER_SIDE_CURSORS": True,  # They would not survive a transaction pooler.
    }


def options_for_dispatcher(of_project: dict[str, Any]) -> dict[str, Any]:
    """A host project chose its options for requests.

    The dispatcher's threads each keep a connection, which would drain a pool, and each of its
    statements must see what has been committed since the last.
    """
    from psycopg import IsolationLevel

    return OPTIONS | of_project | {"pool": False, "isolation_level": IsolationLevel.READ_COMMITTED}
