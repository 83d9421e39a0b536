"""A running Shunter in one folder: what `shunter up` starts."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from shunter.errors import Conflict, Unavailable
from shunter.instance import SETTINGS_FILE, SITE_SETTINGS, saved_settings
from shunter_site.local.files import locked, private_folder, write_private
from shunter_site.local.parts import JoiningWorkerPart, Part, WorkerPart
from shunter_site.local.ports import LOOPBACK, require_free
from shunter_site.local.postgres import Postgres
from shunter_site.local.rabbitmq import RabbitMQ
from shunter_site.local.service import Service
from shunter_site.local.state import State
from shunter_site.local.supervisor import Supervisor

SITE_ONLY = (
    "SHUNTER_DATABASE_URL",
    "SHUNTER_OIDC_CLIENT_SECRET",
    "SHUNTER_OIDC_URL",
    "SHUNTER_SECRET_KEY",
    "SHUNTER_FLOWER_URL",
    "SHUNTER_EMAIL_URL",
    "SHUNTER_ALERT_URLS",
)


class LocalInstance:
    """A context manager: everything runs inside it, and nothing is left after it.

        with LocalInstance(folder, worker=["reports", "--slots=2"]) as shunter:
            client = HttpBackend(shunter.url, shunter.token)

    `worker` holds the arguments of `shunter worker`; with none, no worker runs. An address given
    for the database or the broker replaces that private server. The parts log to files in the
    folder's `logs`, or with `echo` to our standard error.
    """

    def __init__(
        self,
        home: Path,
        *,
        worker: Sequence[str] = (),
        port: int | None = None,
        usual_port: int | None = None,
        database_url: str | None = None,
        broker_url: str | None = None,
        flower: bool = True,
        echo: bool = False,
    ) -> None:
        self.home = home.absolute()
        self.settings: dict[str, str] = {}
        self.worker: WorkerPart | None = None
        self._worker = worker
        self._port = port
        self._usual_port = usual_port
        self._database_url = database_url
        self._broker_url = broker_url
        self._flower = flower
        self._echo = echo
        self._services: list[Service] = []

    @property
    def url(self) -> str:
        return self.settings["SHUNTER_URL"]

    @property
    def token(self) -> str:
        return self.settings["SHUNTER_TOKEN"]

    @property
    def env(self) -> dict[str, str]:
        """The environment for a command that is to use this instance."""
        return {**os.environ, **self.settings, "SHUNTER_HOME": str(self.home)}

    def take_operator_password(self) -> str:
        """The password of a newly created operator. Only the first call gets it."""
        password, self._state.unseen_password = self._state.unseen_password, ""
        self._state.save(self.home)
        return password

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            try:
                self._take_home()
                self._start()
            except OSError as error:
                raise Unavailable(
                    f"Cannot use {error.filename or self.home}: {error.strerror}. "
                    "Mend that, or set SHUNTER_HOME to another folder."
                ) from error
            self._cleanup.callback(Supervisor(self._services).stop)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _take_home(self) -> None:
        private_folder(self.home)
        try:
            self._cleanup.enter_context(locked(self.home / "up.lock", wait=False))
        except BlockingIOError:
            url = saved_settings(self.home).get("SHUNTER_URL")
            raise Conflict(
                f"Shunter is already running in {self.home}{f', at {url}' if url else ''}. "
                "Stop that one, or set SHUNTER_HOME to another folder."
            ) from None
        private_folder(self.home / "logs")
        self._state = State.load(self.home)

    def _start(self) -> None:
        state = self._state
        if self._port:
            state.ports["web"] = require_free(self._port)
        web_port, flower_port = state.port("web", self._usual_port), state.port("flower")
        self.settings = {
            "SHUNTER_URL": f"http://{LOOPBACK}:{web_port}",
            "SHUNTER_TOKEN": state.token,
            "SHUNTER_SECRET_KEY": state.secret_key,
            "SHUNTER_FLOWER_URL": f"http://flower:{state.flower_password}@{LOOPBACK}:{flower_port}",
        }
        # Held meanwhile, or an instance that starts beside this one would choose the same port.
        with socket.create_server((LOOPBACK, web_port)):
            self._start_servers()
        write_private(self.home / SETTINGS_FILE, json.dumps(self.settings, indent=2))
        self._cleanup.enter_context(locked(self.home / SETTINGS_FILE))

        # They stop in the reverse order, so the worker can still report and upload as it ends.
        self._launch_part(["dispatcher"])
        self._launch_part(["web", f"--port={web_port}"], web_port)
        if self._flower:
            self._launch_part(["flower"], flower_port)
        if self._worker:
            env = {name: value for name, value in self.env.items() if name not in SITE_ONLY}
            database = self.settings["SHUNTER_DATABASE_URL"]
            self.worker = JoiningWorkerPart(self._worker, env, self._log("worker"), database)
            self._launch(self.worker)
        for service in self._services:
            service.wait_until_ready()

    def _start_servers(self) -> None:
        """RabbitMQ boots while the database is prepared."""
        state, logs = self._state, self.home / "logs"
        postgres = rabbitmq = None
        # A shell that ran `shunter env` names our own servers, which are not running yet.
        if not self._database_url or state.postgres_password in self._database_url:
            postgres = Postgres(
                self.home / "postgres",
                logs / "postgres.log",
                port=state.port("postgres"),
                password=state.postgres_password,
            )
            self._database_url = postgres.url()
        if not self._broker_url or state.rabbitmq_password in self._broker_url:
            rabbitmq = RabbitMQ(
                self.home / "rabbitmq",
                logs / "rabbitmq.log",
                port=state.port("rabbitmq"),
                password=state.rabbitmq_password,
            )
            self._broker_url = rabbitmq.url()
        self.settings["SHUNTER_DATABASE_URL"] = self._database_url
        self.settings["SHUNTER_BROKER_URL"] = self._broker_url
        state.save(self.home)

        if rabbitmq:
            # It holds nothing that Postgres does not. Starting empty, it survives any crash or
            # change of version, and need not be stopped politely.
            rabbitmq.wipe()
            self._launch(rabbitmq, polite=False)
        if postgres:
            self._launch(postgres)
            postgres.wait_until_ready()
        self._prepare_database()
        if rabbitmq:
            rabbitmq.wait_until_ready()

    def _prepare_database(self) -> None:
        bootstrap = subprocess.run(
            [sys.executable, "-P", "-m", "shunter_site.local.bootstrap"],
            env=self.env,
            capture_output=True,
            text=True,
        )
        if bootstrap.returncode:
            cause = bootstrap.stderr.strip().rpartition("\n")[2]
            raise Unavailable(f"Could not prepare the database: {cause}")
        access = json.loads(bootstrap.stdout)
        self._state.token = self.settings["SHUNTER_TOKEN"] = access["token"]
        self._state.unseen_password = access.get("password", self._state.unseen_password)
        self._state.save(self.home)

    def _log(self, part: str) -> Path | None:
        return None if self._echo else self.home / "logs" / f"{part}.log"

    def _launch_part(self, command: list[str], port: int | None = None) -> None:
        env = self.env | {"DJANGO_SETTINGS_MODULE": SITE_SETTINGS}
        self._launch(Part(command, env, self._log(command[0]), port))

    def _launch(self, service: Service, *, polite: bool = True) -> None:
        service.launch()
        self._services.append(service)
        self._cleanup.callback(service.stop if polite else service.kill)
