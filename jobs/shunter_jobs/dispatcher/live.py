"""Output and progress of attempts under way."""

import logging

from django.db import DataError, transaction

from shunter.protocol.wire import Update
from shunter_jobs.dispatcher.grants import Grants
from shunter_jobs.models import Grant
from shunter_jobs.store import transitions

log = logging.getLogger(__name__)


def record(updates: list[Update], grants: Grants) -> None:
    for update in updates:
        if update.output or update.progress:
            try:
                with transaction.atomic():
                    _record(update, grants)
            except DataError as error:
                log.warning("Could not store output from worker %s: %s", update.worker, error)


def _record(update: Update, grants: Grants) -> None:
    own = grants.held_by(update.worker)
    pieces = []
    for piece in update.output:
        held = grants.of_job.get(piece.job)
        under_way = bool(held and held.run.id in own and held.attempts[piece.job] == piece.attempt)
        pieces.append(
            transitions.NewOutput(
                piece.job, piece.attempt, piece.position, piece.text, update.worker, under_way
            )
        )
    if pieces:
        transitions.keep_output(pieces)
    for progress in update.progress:
        if progress.grant in own:
            Grant.objects.filter(id=progress.grant).update(
                progress=progress.fraction, progress_note=progress.note
            )
