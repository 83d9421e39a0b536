"""The parts of an installation, one command each. `shunter up` runs these same commands."""

import logging
import signal
from importlib import import_module
from urllib.parse import unquote, urlsplit

import click

from shunter import instance, logs
from shunter.errors import InvalidInput
from shunter_site.local.ports import LOOPBACK, require_free

_WEB_THREADS = 256  # A long poll holds one for as long as it waits. They start on demand.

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

    for name in ("SHUNTER_SECRET_KEY", "SHUNTER_DATABASE_URL", "SHUNTER_URL"):
        instance.require(name)
    import_module("shunter_site.settings")  # A bad setting is told here, not by each process.
    require_free(port, host)
    logs.configure()
    Granian(
        "shunter_site.wsgi:application",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        workers=processes,
        blocking_threads=_WEB_THREADS,
        websockets=False,
        workers_kill_timeout=3,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {"_granian": {"propagate": True}}},
    ).serve()


@click.command()
def dispatcher() -> None:
    """Decide which job runs where. A second one stands by."""
    from shunter import broker
    from shunter_site.startup import setup_django

    instance.require("SHUNTER_DATABASE_URL")
    broker_url = instance.require("SHUNTER_BROKER_URL")
    broker.connect(broker_url)  # A bad option is told now, and not when a standby takes over.
    instance.require("SHUNTER_SECRET_KEY")  # It signs each attempt's access to files.
    setup_django()
    from shunter_jobs.dispatcher import run

    run(broker_url)


@click.command()
@host_option
def flower(host: str) -> None:
    """Run Flower, read-only, for the site to show to staff at /flower/."""
    from flower.app import Flower
    from flower.command import extract_settings
    from flower.options import options
    from flower.urls import settings
    from flower.utils.broker import RabbitMQ

    from shunter.broker import celery_app

    app = celery_app(instance.require("SHUNTER_BROKER_URL"))
    address = urlsplit(instance.require("SHUNTER_FLOWER_URL"))
    if not (address.username and address.password and address.port):
        raise InvalidInput(
            "SHUNTER_FLOWER_URL needs a login and a port, as http://user:password@127.0.0.1:5555."
        )
    require_free(address.port, host)
    logs.configure()
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # It warns if no worker runs.
    options.address, options.port = host, address.port
    options.basic_auth = [unquote(f"{address.username}:{address.password}")]
    options.url_prefix = "flower"
    options.read_only = True
    options.max_tasks = 10_000
    extract_settings()
    # To list queues, Flower would send the broker's password to port 15672 in plain HTTP.
    RabbitMQ.queues = _no_queues
    # It keeps nothing, and a polite exit would wait for threads that are waiting for the broker.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = Flower(capp=app, options=options, **settings)
    server.start_http_server()
    server.start()


async def _no_queues(*_: object) -> list[object]:
    return []


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's management commands, such as migrate."""
    from django.core.management import execute_from_command_line

    from shunter_site.startup import setup_django

    setup_django()
    execute_from_command_line(["shunter manage", *arguments])
