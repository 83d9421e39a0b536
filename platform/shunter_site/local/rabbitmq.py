"""A private RabbitMQ node."""

import os
import secrets
import shutil
from pathlib import Path

import amqp

from shunter_site.local.files import private_folder, write_private
from shunter_site.local.ports import LOOPBACK, free_port
from shunter_site.local.process import Process
from shunter_site.local.programs import find_rabbitmq
from shunter_site.local.service import Service

USER = "shunter"
NODE = "shunter@localhost"

# What RabbitMQ's start script passes to Erlang, with smaller tables and no spinning while idle.
# The script itself breaks in a path with spaces.
_ERLANG_ARGUMENTS = """
    -noinput -s rabbit boot -boot start_sasl -syslog logger [] -syslog syslog_error_logger false
    -kernel prevent_overlapping_partitions false
    +W w +Q 16384 +sbwt none +sbwtdcpu none +sbwtdio none
"""


class RabbitMQ(Service):
    name = "RabbitMQ"

    def __init__(self, folder: Path, log_file: Path, *, port: int, password: str) -> None:
        self.folder = folder
        self.port = port
        # As Erlang terms: translating a rabbitmq.conf would take a good part of the boot.
        self.config: dict[str, str | int] = {
            "tcp_listeners": f'[{{"{LOOPBACK}", {port}}}]',
            "default_user": f'<<"{USER}">>',
            "default_pass": f'<<"{password}">>',
            "log": "[{console, [{enabled, true}, {level, warning}]}, {file, [{file, false}]}]",
        }
        self._log_file = log_file
        self._password = password
        self._libraries, self.erlang_programs = find_rabbitmq()
        self._port_mapper: Process | None = None

    def url(self, vhost: str = "") -> str:
        return f"amqp://{USER}:{self._password}@{LOOPBACK}:{self.port}/{vhost}"

    def wipe(self) -> None:
        """Forget every queue and message. The node must not be running."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def launch(self) -> None:
        private_folder(self.folder)
        terms = ", ".join(f"{{{name}, {value}}}" for name, value in self.config.items())
        write_private(self.folder / "rabbitmq.config", f"[{{rabbit, [{terms}]}}].\n")
        write_private(self.folder / ".erlang.cookie", secrets.token_hex(32))
        write_private(self.folder / "enabled_plugins", "[].\n")
        self.env = self._environment()
        # Left to itself, Erlang starts a port mapper that listens everywhere and never ends.
        self._port_mapper = Process(
            [self.erlang_programs / "epmd"], env=self.env, log_file=self._log_file
        )
        self.process = Process(
            [self.erlang_programs / "erl", *_ERLANG_ARGUMENTS.split()],
            env=self.env,
            log_file=self._log_file,
            cwd=self.folder,
            umask=0o077,
        )

    def is_ready(self) -> bool:
        connection = amqp.Connection(
            f"{LOOPBACK}:{self.port}", USER, self._password, connect_timeout=5, read_timeout=5
        )
        try:
            connection.connect()
            connection.close()
        except (OSError, amqp.AMQPError):
            connection.collect()
            return False
        return True

    def stop(self) -> None:
        super().stop()
        self.kill()

    def kill(self) -> None:
        super().kill()
        if self._port_mapper:
            self._port_mapper.kill()

    def _environment(self) -> dict[str, str]:
        """Every path is named, so that nothing is read from a system-wide RabbitMQ."""
        paths = {
            "CONF_ENV_FILE": "rabbitmq-env.conf",
            "CONFIG_FILE": "rabbitmq.config",
            "ADVANCED_CONFIG_FILE": "advanced.config",
            "ENABLED_PLUGINS_FILE": "enabled_plugins",
            "MNESIA_BASE": "data",
            "LOG_BASE": "log",
        }
        return {
            **{f"RABBITMQ_{name}": str(self.folder / path) for name, path in paths.items()},
            "PATH": os.pathsep.join([str(self.erlang_programs), os.defpath, "/usr/sbin"]),
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "RABBITMQ_NODENAME": NODE,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_PLUGINS_DIR": str(self._libraries),
            "ERL_LIBS": str(self._libraries),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_CRASH_DUMP_SECONDS": "0",
            # Unlike the server's arguments, these also bind the helper nodes that it starts.
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
