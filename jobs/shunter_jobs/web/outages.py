"""Errors that are no fault of the request or of Shunter, and pass."""

import errno
import logging

from django.db import Error, InterfaceError, OperationalError
from psycopg.errors import ReadOnlySqlTransaction, UndefinedColumn, UndefinedTable

from shunter_jobs.store import schema

logger = logging.getLogger(__name__)


def explain(error: BaseException) -> str | None:
    """The message for a 503, if the error is one of them."""
    if isinstance(error, OperationalError | InterfaceError):
        message = "The site cannot reach its database. Try again shortly."
    elif isinstance(error.__cause__ or error, ReadOnlySqlTransaction):
        message = "The site's database is read-only, as during a failover. Try again shortly."
    elif (
        isinstance(error.__cause__ or error, UndefinedColumn | UndefinedTable) and _is_unmigrated()
    ):
        message = f"{schema.BEHIND} An operator must run `shunter manage migrate`."
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = "The site's disk is full, so nothing was stored. Tell an operator."
    else:
        return None
    logger.warning("%s (%s)", message.partition(".")[0], error)
    return message


def _is_unmigrated() -> bool:
    try:
        return schema.is_behind()
    except Error:  # as in a transaction that the first error has ended
        return False
