"""One logging setup for every process: plain lines on a terminal, JSON lines anywhere else.

Name the job that a record is about with `extra={"job": id}`.
"""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime

from shunter.parsing.wording import harmless

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/]+@")
_QUERY_PASSWORD = re.compile(r"([?&]password=)[^\s&]+")
_CHATTY_LIBRARIES = ("amqp", "celery", "flower", "kombu", "psycopg", "tornado", "_granian")


def configure() -> None:
    """Send this process's records to standard error, from SHUNTER_LOG_LEVEL (info) up."""
    handler = logging.StreamHandler()
    handler.setFormatter(TerminalFormatter() if sys.stderr.isatty() else JsonFormatter())
    wanted = os.environ.get("SHUNTER_LOG_LEVEL", "").upper()
    level = logging.getLevelNamesMapping().get(wanted, logging.INFO)
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    if level > logging.DEBUG:
        for library in _CHATTY_LIBRARIES:
            logging.getLogger(library).setLevel(max(level, logging.WARNING))


def mask_passwords(text: str) -> str:
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


class TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        job = f" [job {record.job}]" if hasattr(record, "job") else ""
        time = self.formatTime(record, "%H:%M:%S")
        line = f"{time} {record.levelname.lower():<7} {record.name}{job}: {super().format(record)}"
        # Records quote users' text, which must not drive the terminal or pass for another record.
        return mask_passwords(harmless(line)).replace("\n", "\n    ")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask_passwords(record.getMessage()),
        }
        if hasattr(record, "job"):
            entry["job"] = record.job
        if record.exc_info:
            entry["traceback"] = mask_passwords(self.formatException(record.exc_info))
        return json.dumps(entry, default=str)
