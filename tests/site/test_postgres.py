import os
import shutil
from contextlib import contextmanager

import psycopg

from shunter_site.local.ports import free_port
from shunter_site.local.postgres import Postgres


@contextmanager
def connection_to(folder):
    server = Postgres(folder, folder.with_suffix(".log"), port=free_port(), password="secret")
    server.start()
    try:
        with psycopg.connect(server.url()) as connection:
            yield connection
    finally:
        server.stop()


def test_a_copied_folder_opens_even_with_a_stale_pid_file(tmp_path):
    with connection_to(tmp_path / "original") as connection:
        connection.execute("CREATE TABLE words AS SELECT upper('é') AS word")
        for setting in ("fsync", "synchronous_commit"):
            assert connection.execute(f"SHOW {setting}").fetchone() == ("on",)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    (tmp_path / "copy" / "data" / "postmaster.pid").write_text(f"{os.getpid()}\n")
    with connection_to(tmp_path / "copy") as connection:
        assert connection.execute("SELECT word FROM words").fetchall() == [("É",)]
