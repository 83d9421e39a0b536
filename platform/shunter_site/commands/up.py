import os
import signal

import click

from shunter import instance, logs
from shunter_site.local.instance import LocalInstance
from shunter_site.local.modules import check_modules, through_django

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
def up(
    modules: tuple[str, ...], port: int | None, no_worker: bool, in_project: bool = False
) -> None:
    """Run all of Shunter here, with a worker for the jobs in each MODULE, or for the examples."""
    logs.configure()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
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
    try:
        if worker:
            check_modules(through_django(worker) if in_project else worker)
        with local:
            _welcome(local, worker)
            try:
                while True:
                    signal.pause()
            except KeyboardInterrupt:
                click.echo("\nStopping. Press Ctrl-C again to stop running jobs at once.", err=True)
    except KeyboardInterrupt:
        pass


def _welcome(local: LocalInstance, modules: tuple[str, ...]) -> None:
    rows = {"Data": str(local.home)}
    if password := local.take_operator_password():
        rows["Sign in"] = f"operator / {password} (shown only this once)"
    rows["Worker"] = ", ".join(modules) or "none; start one with `shunter worker MODULE`"
    if modules == _EXAMPLES:
        rows["Try"] = "submit etl.close_day, or texts.summary with any text file"
    if instance.setting("SHUNTER_URL") != local.url:
        rows["Note"] = "SHUNTER_URL sends this shell's other commands elsewhere; unset it"
    lines = [f"  {label:<8} {text}" for label, text in rows.items()]
    click.echo("\n".join([f"Shunter is up at {local.url}", *lines, "Press Ctrl-C to stop."]))
