"""The parts of an installation, one command each. `shunter up` runs these same commands."""

import os
import resource
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import click

from shunter import instance, logs
from shunter.errors import InvalidInput
from shunter_site.database import options_for_dispatcher
from shunter_site.local.ports import LOOPBACK, require_free
from shunter_site.startup import in_host_project, setup_django, setup_installation, start_again

_FLOWER_EXAMPLE = "http://user:password@127.0.0.1:5555"
_FLOWER_PREFIX = "SHUNTER_FLOWER_PREFIX"  # carries a project's mount over the restart
# Each request has a thread, started on demand, so no slow client or long poll holds up another.
_WEB_REQUESTS = 4_096

host_option = click.option(
    "--host", default=LOOPBACK, show_default=True, help="The address to listen on."
)


@click.command()
@host_option
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
def web(host: str, port: int, processes: int) -> None:
    """Serve the pages, the admin and the API."""
    from granian import Granian
    from granian.constants import Interfaces
    from granian.log import LogLevels

    from shunter_jobs import conf

    if in_host_project():
        raise InvalidInput(
            "The project in DJANGO_SETTINGS_MODULE serves Shunter's pages itself. "
            "Run its own web server, or unset that variable."
        )
    for name in ("SHUNTER_SECRET_KEY", "SHUNTER_DATABASE_URL", "SHUNTER_URL"):
        instance.require(name)
    os.environ["DJANGO_SETTINGS_MODULE"] = instance.SITE_SETTINGS
    conf.lost_after()  # Loads the settings. A bad setting is told here, not by each process.
    require_free(port, host)
    logs.configure()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # The limit is often 1,024, and each client takes one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    Granian(
        "shunter_site.wsgi:application",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        workers=processes,
        backpressure=_WEB_REQUESTS,
        blocking_threads=_WEB_REQUESTS,
        websockets=False,
        respawn_failed_workers=True,  # Otherwise one process that dies ends the others.
        workers_kill_timeout=3,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {"_granian": {"propagate": True}}},
    ).serve()


@click.command()
def dispatcher() -> None:
    """Decide which job runs where. A second one stands by."""
    from shunter.broker import topology

    if in_host_project():
        from django.conf import settings

        from shunter_jobs.contrib import project

        os.environ["SHUNTER_BROKER_URL"] = project.require_broker_url()
        settings.DEBUG = False  # Django would keep every statement.
        database: Any = settings.DATABASES.get("default", {})
        database["OPTIONS"] = options_for_dispatcher(database.get("OPTIONS", {}))
        project.set_up()
        logs.configure()
    else:
        instance.require("SHUNTER_DATABASE_URL")
        instance.require("SHUNTER_SECRET_KEY")  # It signs each attempt's access to files.
        setup_django()
        _refuse_unmigrated()
    broker_url = instance.require("SHUNTER_BROKER_URL")
    topology.connect(broker_url)  # A bad option is told now, and not when a standby takes over.
    from shunter_jobs.dispatcher import run

    run(broker_url)


def _refuse_unmigrated() -> None:
    from shunter_jobs.store import schema, sql

    with suppress(*sql.FAILURES):  # The dispatcher waits for Postgres, and says so.
        if schema.is_behind():
            raise InvalidInput(f"{schema.BEHIND} Run `shunter manage migrate`.")


@click.command()
@host_option
def flower(host: str) -> None:
    """Run Flower, read-only, for the site to show to staff at /flower/."""
    if in_host_project():
        from shunter_jobs import conf
        from shunter_jobs.contrib import project

        if not (flower_url := conf.flower_url()):
            raise InvalidInput(f"Set SHUNTER_FLOWER_URL, as {_FLOWER_EXAMPLE}.")
        os.environ[_FLOWER_PREFIX] = _flower_mount()
        # Reading the settings has imported the project's Celery hooks, which are not for us.
        start_again(
            DJANGO_SETTINGS_MODULE="",
            SHUNTER_BROKER_URL=project.require_broker_url(),
            SHUNTER_FLOWER_URL=flower_url,
        )
    broker_url = instance.require("SHUNTER_BROKER_URL")
    address = urlsplit(instance.require("SHUNTER_FLOWER_URL"))
    if not (address.username and address.password and address.port):
        raise InvalidInput(f"SHUNTER_FLOWER_URL needs a login and a port, as {_FLOWER_EXAMPLE}.")
    login = unquote(f"{address.username}:{address.password}")
    if not login.isascii():
        raise InvalidInput("Flower takes only an ASCII login. Change it in SHUNTER_FLOWER_URL.")
    require_free(address.port, host)
    logs.configure()
    from shunter_site.flower import serve

    serve(broker_url, host, address.port, login, os.environ.get(_FLOWER_PREFIX, "flower"))


def _flower_mount() -> str:
    """Flower's links are absolute, so it must know where the project shows it."""
    from django.urls import NoReverseMatch, reverse

    setup_installation()
    try:
        return reverse("shunter:flower")
    except NoReverseMatch:
        raise InvalidInput("No page would show Flower. Include shunter_jobs.urls.") from None


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's management commands, such as migrate."""
    from django.core.management import execute_from_command_line

    setup_installation()
    execute_from_command_line(["shunter manage", *arguments])
