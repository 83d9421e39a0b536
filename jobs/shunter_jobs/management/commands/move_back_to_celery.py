from typing import Any

from celery import current_app
from django.core.management.base import BaseCommand, CommandError
from kombu.exceptions import OperationalError

from shunter.errors import InvalidInput
from shunter_jobs.contrib.celery.moving_back import move_back


class Command(BaseCommand):
    help = "Send to Celery's broker the waiting tasks that are no longer named to move to Shunter."

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            self.stdout.write(f"Tasks sent back: {move_back(current_app):,}")
        except InvalidInput as error:
            raise CommandError(error) from None
        except OperationalError as error:
            raise CommandError(f"Cannot reach Celery's broker: {error}. Try again.") from None
