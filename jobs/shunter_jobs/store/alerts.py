"""Opening alerts for failed jobs, and claiming alerts to send."""

import re
from collections import Counter
from datetime import timedelta

from shunter_jobs.models import Alert
from shunter_jobs.store import sql
from shunter_jobs.store.totals import Failure

_EXCEPTION = re.compile(r"[\w.]{1,100}(?:Error|Exception)\b")


def note_failures(failures: list[Failure]) -> None:
    """One alert for each type and class of exception, however the messages differ."""
    counts, examples = Counter[str](), {}
    for failure in failures:
        exception = _EXCEPTION.match(failure.error)
        subject = f"{failure.type} {exception[0]}" if exception else failure.type
        counts[subject] += failure.count
        examples[subject] = failure
    for subject, example in examples.items():
        message = f"Job {example.job} of type {example.type} failed: {example.error}"
        Alert.note(Alert.Kind.FAILURE, subject, message, counts[subject])


def claim_due(try_again: timedelta, settle: timedelta, gather: timedelta) -> list[Alert]:
    """A sender that dies has only deferred its alerts."""
    ids = sql.column(
        """
        UPDATE shunter_alert SET due_at = statement_timestamp() + %(try_again)s
        WHERE id IN (
            SELECT id FROM shunter_alert alert
            WHERE due_at <= statement_timestamp() AND NOT EXISTS (
                SELECT FROM shunter_alert
                WHERE sent_at > statement_timestamp() - %(settle)s
                    AND kind = alert.kind AND subject = alert.subject AND id <> alert.id
            )
            FOR UPDATE SKIP LOCKED
        ) AND EXISTS (SELECT FROM shunter_alert WHERE due_at <= statement_timestamp() - %(gather)s)
        RETURNING id
        """,
        try_again=try_again,
        settle=settle,
        gather=gather,
    )
    return list(Alert.objects.filter(id__in=ids).order_by("id"))
