"""What the dispatcher saves each second of its workers and their job types."""

from collections.abc import Mapping

from shunter.protocol.wire import Status
from shunter_jobs.store import sql


def save_statuses(statuses: Mapping[str, Status]) -> None:
    sql.run(
        """
        UPDATE shunter_worker SET last_status = heard.value, seen_at = statement_timestamp()
        FROM json_each_text(%(statuses)s) heard, LATERAL (
            SELECT FROM shunter_worker WHERE id = heard.key FOR NO KEY UPDATE SKIP LOCKED
        ) free
        WHERE id = heard.key
        """,
        statuses=sql.as_json(statuses),
    )


def save_learned(learned: Mapping[str, bytes]) -> None:
    sql.run(
        """
        UPDATE shunter_jobtype SET learned = convert_to(given.value, 'UTF8')
        FROM json_each_text(%(learned)s) given WHERE name = given.key
        """,
        learned=sql.as_json({name: state.decode() for name, state in learned.items()}),
    )
