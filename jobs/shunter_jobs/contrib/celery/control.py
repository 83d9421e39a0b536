"""Celery's remote control. Shunter has `revoke`, and commands of its own for the rest."""

from typing import Any, NoReturn

from celery.app.control import Control
from celery.utils.functional import maybe_list

from shunter.protocol.states import WAITING
from shunter_jobs.contrib.celery import status
from shunter_jobs.contrib.celery.app import Unsupported
from shunter_jobs.contrib.connections import async_safe
from shunter_jobs.models import Job
from shunter_jobs.services import control

_INSTEAD = "Use the admin, or `shunter list`, `cancel`, `pause`, `workers` and `drain`."
_ENDING_SIGNALS = (None, "TERM", "KILL", "15", "9")


class JobControl(Control):
    @async_safe
    def revoke(  # type: ignore[override]
        self,
        task_id: str | list[str],
        destination: Any = None,
        terminate: bool = False,
        signal: str | int | None = None,
        **_: Any,
    ) -> None:
        if destination:
            raise Unsupported("revoke with a destination", "Leave it out.")
        if (signal and str(signal).upper().removeprefix("SIG")) not in _ENDING_SIGNALS:
            raise Unsupported(f"revoke with the signal {signal}", "Leave it out.")
        task_ids: Any = maybe_list(task_id)
        for each in task_ids:  # For the steps and retries that are yet to be sent.
            status.note(each, revoked=True)
        jobs = Job.objects.filter(id__in=status.unfinished_jobs(task_ids))
        control.cancel(jobs if terminate else jobs.filter(state__in=WAITING), None)

    def broadcast(self, command: str, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(f"the control command {command}", _INSTEAD)

    def purge(self, connection: Any = None) -> NoReturn:
        raise Unsupported("purge", _INSTEAD)

    discard_all = purge
