import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser


class Command(BaseCommand):
    help = "Run `shunter dispatcher`, `shunter worker` or `shunter up` with these settings."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *_: Any, words: list[str], **options: Any) -> None:
        # A new process, because the project's own Celery hooks must stay out of Shunter's worker.
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        os.execv(sys.executable, [sys.executable, "-m", "shunter", *words])
