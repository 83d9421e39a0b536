"""Postgres's hint that something has changed. Without it, polling finds the same a moment later."""

import threading
from collections.abc import Callable

import psycopg
from django.db import connection

from shunter_jobs.store.changes import CHANNEL


class Listener:
    def __init__(self, on_hint: Callable[[], None]) -> None:
        self._on_hint = on_hint
        self._parameters = connection.get_connection_params()
        self._closing = threading.Event()
        threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def _listen(self) -> None:
        while not self._closing.is_set():
            try:
                with psycopg.connect(**self._parameters, autocommit=True) as line:
                    line.execute(f"LISTEN {CHANNEL}")
                    while not self._closing.is_set():
                        for _ in line.notifies(timeout=5):
                            self._on_hint()
            except psycopg.Error:
                self._closing.wait(1)
