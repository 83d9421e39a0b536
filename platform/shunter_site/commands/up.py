"""`shunter up`."""

import os
from contextlib import suppress

import click

from shunter import instance, logs
from shunter.errors import InvalidInput
from shunter_site.extras import install_command
from shunter_site.local.instance import LocalInstance
from shunter_site.local.modules import try_modules
from shunter_site.local.reloading import Reloader, wait_for_ctrl_c
from shunter_site.local.supervisor import interrupt_on_signals

_USUAL_PORT = 8000
_EXAMPLES = ("shunter_examples",)


@click.command()
@click.argument("modules", metavar="[MODULE]...", nargs=-1)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"The site's port. [default: as last time, else {_USUAL_PORT}, else any free one]",
)
@click.option("--no-worker", is_flag=True, help="Run no worker.")
@click.option("--no-reload", is_flag=True, help="Keep the worker when the code changes.")
def up(
    modules: tuple[str, ...],
    port: int | None,
    no_worker: bool,
    no_reload: bool,
    in_project: bool = False,
) -> None:
    """Run all of Shunter here, with a worker for the jobs in each MODULE, or for the examples."""
    logs.configure()
    interrupt_on_signals()
    if not modules and not in_project:
        modules = _EXAMPLES
    worker = () if no_worker else modules
    local = LocalInstance(
        instance.home(),
        worker=worker,
        port=port,
        usual_port=_USUAL_PORT,
        database_url=os.environ.get("SHUNTER_DATABASE_URL"),
        broker_url=os.environ.get("SHUNTER_BROKER_URL"),
        echo=True,
    )
    with suppress(KeyboardInterrupt):
        reloader = None
        if worker:
            loaded = instance.through_django(worker) if in_project else worker
            if (trial := try_modules(loaded)).error:
                raise InvalidInput(trial.error)
            reloader = None if no_reload else Reloader(loaded, trial)
        with local:
            _welcome(local, worker)
            with suppress(KeyboardInterrupt):
                wait_for_ctrl_c(reloader, local.worker)
            click.echo("\nStopping. Press Ctrl-C again to stop running jobs at once.", err=True)


def _welcome(local: LocalInstance, modules: tuple[str, ...]) -> None:
    rows = {"Data": str(local.home)}
    if password := local.take_operator_password():
        rows["Sign in"] = f"operator / {password} (shown only this once)"
    rows["Worker"] = ", ".join(modules) or "none; start one with `shunter worker MODULE`"
    if modules == _EXAMPLES:
        from shunter_examples import HAS_EXTRA

        rows["Try"] = "submit etl.close_day"
        if HAS_EXTRA:
            rows["Try"] += ", or texts.summary with any text file"
        else:
            rows["More"] = f"`{install_command('examples')}` adds two more examples"
    if instance.setting("SHUNTER_URL") != local.url:
        rows["Note"] = "SHUNTER_URL sends this shell's other commands elsewhere; unset it"
    lines = [f"  {label:<8} {text}" for label, text in rows.items()]
    click.echo("\n".join([f"Shunter is up at {local.url}", *lines, "Press Ctrl-C to stop."]))
