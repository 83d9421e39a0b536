"""A private Postgres server."""

import os
import pwd
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import psycopg

from shunter.errors import Unavailable
from shunter_site.local.files import private_folder, write_private
from shunter_site.local.ports import LOOPBACK
from shunter_site.local.process import Process
from shunter_site.local.programs import find_postgres
from shunter_site.local.service import Service, failure

_USER = "shunter"
_UTF8_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class Postgres(Service):
    name = "Postgres"

    def __init__(self, folder: Path, log_file: Path, *, port: int, password: str) -> None:
        self.folder = folder
        self.port = port
        self.config = {
            "listen_addresses": LOOPBACK,
            "unix_socket_directories": "",
            "max_wal_size": "2GB",
            "log_checkpoints": "off",
            "jit": "off",  # Compiling takes longer than any of our queries.
        }
        self._log_file = log_file
        self._password = password
        self._programs = self._find_programs()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{_USER}:{self._password}@{LOOPBACK}:{self.port}/{database}"

    def launch(self) -> None:
        if not (self.folder / "data").exists():
            self._create_data()
        _take_from_root(self.folder)  # It may be a copy that root has made.
        self._wait_for_predecessor()
        options = [f"--{name}={value}" for name, value in self.config.items()]
        self.process = self._run("postgres", "-D", "data", f"--port={self.port}", *options)

    def is_ready(self) -> bool:
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def _find_programs(self) -> Path:
        major = None
        with suppress(FileNotFoundError):
            major = int(float((self.folder / "data" / "PG_VERSION").read_text()))
        if programs := find_postgres(major):
            return programs
        raise Unavailable(
            f"The data in {self.folder} needs Postgres {major}, which is not on this machine. "
            f"Install it (`apt install postgresql-{major}`), or set SHUNTER_HOME to a new folder."
        )

    def _create_data(self) -> None:
        """Build the data folder under another name, so that half of one is never opened."""
        private_folder(self.folder)
        shutil.rmtree(self.folder / "draft", ignore_errors=True)
        password_file = self.folder / "password"
        write_private(password_file, self._password)
        _take_from_root(self.folder)
        _take_from_root(password_file)
        initdb = self._run(
            "initdb",
            *("-D", "draft", "--pwfile", "password", f"--username={_USER}"),
            *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"),
            f"--lc-ctype={_UTF8_LOCALE}",
        )
        try:
            if initdb.wait() != 0:
                raise failure("Postgres could not create its data folder", initdb)
        finally:
            initdb.kill()
            password_file.unlink()
        (self.folder / "draft").rename(self.folder / "data")

    def _wait_for_predecessor(self) -> None:
        """After a crash the last server may still be ending, or its pid be another's by now."""
        pid_file = self.folder / "data" / "postmaster.pid"
        deadline = time.monotonic() + 15
        with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            last = psutil.Process(int(pid_file.read_text().partition("\n")[0]))
            while last.name() == "postgres" and last.status() != psutil.STATUS_ZOMBIE:
                if last.create_time() > pid_file.stat().st_mtime + 2:
                    break
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"Postgres process {last.pid} still uses {self.folder}. Stop it first."
                    )
                time.sleep(0.05)
        pid_file.unlink(missing_ok=True)

    def _run(self, program: str, *arguments: str) -> Process:
        """Run one of Postgres's programs. The paths after -D and --pwfile are in our folder."""
        folder = os.open(self.folder, os.O_RDONLY)
        base = self.folder
        identity: dict[str, Any] = {}
        if os.geteuid() == 0:
            # Postgres refuses root, and its stand-in may be barred from the folders above ours.
            # An inherited descriptor lets it in without opening those to anyone.
            owner = os.fstat(folder)
            identity = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
            if sys.platform == "linux":
                base = Path(f"/proc/self/fd/{folder}")
        command = [self._programs / program] + [
            base / argument if option in ("-D", "--pwfile") else argument
            for option, argument in zip(("", *arguments), arguments, strict=False)
        ]
        try:
            return Process(
                command,
                env={"PATH": os.defpath, "TZ": "UTC", "LC_ALL": "C"},
                log_file=self._log_file,
                stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
                abort_signal=signal.SIGQUIT,  # Unlike SIGKILL, this frees the shared memory.
                cwd="/",
                pass_fds=[folder],
                **identity,
            )
        finally:
            os.close(folder)


def _take_from_root(top: Path) -> None:
    """Give what root owns to the account that Postgres will run as."""
    if os.geteuid() != 0 or top.stat().st_uid != 0:
        return
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    for path in (*top.rglob("*"), top):
        os.lchown(path, account.pw_uid, account.pw_gid)
