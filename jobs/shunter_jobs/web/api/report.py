"""How well jobs were served in a period."""

from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.http import HttpResponse
from ninja import P, QueryEx, Router
from typing_extensions import TypedDict

from shunter.errors import InvalidInput
from shunter.parsing.values import parse_when
from shunter_jobs.queries import access, history
from shunter_jobs.queries.records import timestamp
from shunter_jobs.store import sql
from shunter_jobs.web.api.exchange import Request, documented, reply

router = Router(tags=["reports"])

Since = QueryEx[str, P(description="A time, or how long ago, as 2h.")]
Until = QueryEx[str, P(description="Likewise. 0s is now.")]


class ReportRecord(TypedDict):
    since: str | None
    until: str | None
    exact: bool
    measures: dict[str, Any]
    readable: dict[str, str]


@router.get("/report", **documented(ReportRecord))
def report(request: Request, since: Since = "24h", until: Until = "0s") -> HttpResponse:
    """Waits, deadline misses, utilisation and the busiest burst of a period. For staff."""
    access.require_operator(request.auth)
    now = sql.now()

    def moment(name: str, text: str) -> datetime:
        try:
            when = parse_when(text)
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None
        if isinstance(when, datetime):
            return access.localize(when, request.auth)
        return now - timedelta(seconds=when)

    found = history.report(moment("since", since), moment("until", until))
    return reply(
        ReportRecord(
            since=timestamp(found.since),
            until=timestamp(found.until),
            exact=found.exact,
            measures=msgspec.to_builtins(found.measures),
            readable=found.measures.readable(),
        )
    )
