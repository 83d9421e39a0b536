"""`worker` and `up`, for when DJANGO_SETTINGS_MODULE names a project."""

import json
import os
from contextlib import ExitStack, suppress
from typing import Any

import click

from shunter import instance, logs
from shunter.cli.worker import worker as plain_worker
from shunter.errors import Conflict
from shunter_site.commands.up import up as plain_up
from shunter_site.local.files import locked, private_folder, write_private
from shunter_site.local.modules import try_modules
from shunter_site.local.parts import Part, WorkerPart
from shunter_site.local.rabbitmq import RabbitMQ
from shunter_site.local.reloading import Reloader, wait_for_ctrl_c
from shunter_site.local.service import Service
from shunter_site.local.state import State
from shunter_site.local.supervisor import Supervisor, interrupt_on_signals
from shunter_site.startup import start_again

_BROKER = "SHUNTER_BROKER_URL"


@click.command(params=[each for each in plain_worker.params if each.name != "modules"])
@click.argument("modules", nargs=-1, metavar="[MODULE]...")
@click.pass_context
def worker(ctx: click.Context, /, modules: tuple[str, ...], **settings: Any) -> None:
    """Run the project's jobs: those in each app's jobs.py and tasks.py, and in each MODULE.

    Ctrl-C or SIGTERM lets running jobs finish. A second one hands them back.
    """
    if not os.environ.get(_BROKER, "").strip():
        from shunter_jobs.contrib import project

        url = project.require_broker_url() if project.has_app() else instance.require(_BROKER)
        # Reading the settings has imported the project's Celery hooks, which are not for us.
        start_again(SHUNTER_BROKER_URL=url)
    ctx.invoke(plain_worker, modules=instance.through_django(modules), **settings)


@click.command(params=plain_up.params)
@click.pass_context
def up(ctx: click.Context, /, modules: tuple[str, ...], no_worker: bool, **more: Any) -> None:
    """Run a dispatcher and a worker for the project, and RabbitMQ if it names none."""
    from shunter_jobs.contrib import project

    if not project.has_app():
        ctx.invoke(plain_up, modules=modules, in_project=True, no_worker=no_worker, **more)
        return
    if more["port"]:
        raise click.UsageError("The project serves the pages itself, so --port has no use.")
    project.set_up()
    logs.configure()
    interrupt_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        services: list[Service] = [*_own_broker(cleanup)]
        env = {**os.environ, _BROKER: project.require_broker_url()}
        worker, reloader = None if no_worker else WorkerPart(modules, env, None), None
        if worker and not more["no_reload"]:
            loaded = instance.through_django(modules)
            reloader = Reloader(loaded, try_modules(loaded))
        for part in filter(None, [Part(["dispatcher"], env, None), worker]):
            services.append(part)
            part.launch()
            cleanup.callback(part.stop)
        cleanup.callback(Supervisor(services).stop)
        click.echo("Shunter is up. Its pages are in your own site. Press Ctrl-C to stop.")
        wait_for_ctrl_c(reloader, worker)


def _own_broker(cleanup: ExitStack) -> list[Service]:
    """Start a RabbitMQ, which the project's other processes find while it runs."""
    from shunter_jobs.contrib import project

    folder = project.local_folder()
    for each in (instance.home(), folder.parent, folder):
        private_folder(each)
    try:
        cleanup.enter_context(locked(folder / "up.lock", wait=False))
    except BlockingIOError:
        raise Conflict("`shunter up` is already running for this project. Stop that one.") from None
    published = folder / instance.SETTINGS_FILE
    published.unlink(missing_ok=True)
    if project.broker_url():
        return []
    state = State.load(folder)
    broker = RabbitMQ(
        folder / "rabbitmq",
        folder / "rabbitmq.log",
        port=state.port("rabbitmq"),
        password=state.rabbitmq_password,
    )
    state.save(folder)
    broker.wipe()
    broker.launch()
    cleanup.callback(broker.kill)
    broker.wait_until_ready()
    write_private(published, json.dumps({_BROKER: broker.url()}))
    cleanup.callback(published.unlink)
    return [broker]
