"""Starts and deadlines that are valid, but probably not what was meant."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from shunter.parsing.units import format_duration
from shunter.protocol.spec import Options
from shunter_jobs.queries import access
from shunter_jobs.store import sql

_GRACE = timedelta(minutes=5)  # for someone who types the time that it is now
_IF_PAST = {
    "start_at": "the job would start at once",
    "deadline": "the job would be late from the start",
    "expires": "the job would be cancelled at once",
}
TIME_OPTIONS = tuple(_IF_PAST)


class TimeDoubts:
    def __init__(self, user: access.User) -> None:
        self._user = user
        self._now = sql.now()

    def about(self, options: Options, typed: Mapping[str, object]) -> dict[str, str]:
        """A remark for each option in doubt. `typed` is the text that they were read from."""
        start = self._now
        if isinstance(options.start_at, datetime):
            start = max(start, access.localize(options.start_at, self._user))
        elif options.start_at:
            start += timedelta(seconds=options.start_at)
        doubts = {}
        for name, consequence in _IF_PAST.items():
            when = getattr(options, name)
            if isinstance(when, datetime):
                moment = access.localize(when, self._user)
                if moment < self._now - _GRACE:
                    doubts[name] = f"{when:%Y-%m-%d %H:%M} is in the past, so {consequence}."
                elif name != "start_at" and self._now < start and moment <= start:
                    doubts[name] = f"{when:%Y-%m-%d %H:%M} is not after the job's start."
            elif when and re.fullmatch(r"\s*\d+(\.\d+)?\s*", text := str(typed.get(name))):
                doubts[name] = (
                    f"{text.strip()} is read as seconds, which is {format_duration(when)}. "
                    "For a time of day, write it like 2027-01-31 17:00."
                )
        return doubts
