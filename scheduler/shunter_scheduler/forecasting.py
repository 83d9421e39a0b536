"""Makes the outlook."""

from shunter_scheduler.backlog import Backlog
from shunter_scheduler.holds import Holds
from shunter_scheduler.outlook import Outlook, Queue


def survey(backlog: Backlog, holds: Holds, now: float) -> Outlook:
    queues = [
        Queue(
            "urgent" if urgent else "general" if group is None else "dedicated",
            group,
            line.depth,
            min(line.ages[:1] + line.ages_aside[:1])[0],
            max(line.work, 0.0),
        )
        for (urgent, group), line in backlog.lines.items()
        if line.depth
    ]
    return Outlook(at=now, queues=queues)
