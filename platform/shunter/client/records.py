"""Jobs and batches as every backend gives them."""

from collections.abc import Mapping
from typing import Any

from shunter.errors import JobFailed

# A JSON object, as the HTTP API shows it.
Record = Mapping[str, Any]


def failure(record: Record) -> JobFailed:
    error = record["error"] or record.get("reason") or ""
    return JobFailed(record["id"], record["state"], error, record["traceback"] or "")
