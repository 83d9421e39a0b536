"""The `shunter` command.

To add a command, write a click command in a module and name it in `COMMANDS`. One that needs the
servers' packages joins through the "shunter.commands" entry points instead. Either way its module
is imported only when it is called.
"""

import os
import sys
from functools import cache
from pkgutil import resolve_name
from typing import Any

import click

from shunter.cli.terminal import one_line
from shunter.errors import JobFailed, ShunterError
from shunter.wording import nearest, quote

COMMANDS = {
    "cancel": "shunter.cli.steering:cancel",
    "download": "shunter.cli.files:download",
    "drain": "shunter.cli.operating:drain",
    "env": "shunter.cli.operating:env",
    "estimates": "shunter.cli.operating:estimates",
    "export": "shunter.cli.export:export",
    "list": "shunter.cli.following:list_jobs",
    "logs": "shunter.cli.following:logs",
    "pause": "shunter.cli.operating:pause",
    "report": "shunter.cli.report:report",
    "resume": "shunter.cli.operating:resume",
    "retry": "shunter.cli.steering:retry",
    "set": "shunter.cli.steering:change",
    "show": "shunter.cli.following:show",
    "submit": "shunter.cli.submit:submit",
    "types": "shunter.cli.submit:types",
    "upload": "shunter.cli.upload:upload",
    "wait": "shunter.cli.following:wait",
    "why": "shunter.cli.following:why",
    "worker": "shunter.cli.worker:worker",
    "workers": "shunter.cli.operating:workers",
}

_WITH_PROJECT_SETTINGS = ("dispatcher", "up", "worker")

FAILED = 1  # the job or a check failed
WRONG = 2  # the call or its input was wrong


@cache
def _plugged_in() -> dict[str, str]:
    from importlib.metadata import entry_points  # Reads every installed package's metadata.

    return {point.name: point.value for point in entry_points(group="shunter.commands")}


def _in_django_project() -> bool:
    return os.environ.get("DJANGO_SETTINGS_MODULE", "") not in ("", "shunter_site.settings")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS | _plugged_in())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = COMMANDS.get(cmd_name) or _plugged_in().get(cmd_name)
        if cmd_name in _WITH_PROJECT_SETTINGS and _in_django_project():
            target = f"shunter_site.commands.project:{cmd_name}"
        command: click.Command | None = resolve_name(target) if target else None
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            ctx.fail(f"No such command {quote(name)}.{nearest(name, self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            path = (error.ctx or ctx).command_path
            message, status = f"{error.format_message()} See `{path} --help`.", WRONG
        except (ShunterError, TimeoutError) as error:
            failed = isinstance(error, JobFailed | TimeoutError) or type(error) is ShunterError
            message, status = str(error), FAILED if failed else WRONG
        click.echo(f"Error: {one_line(message)}", err=True)
        sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shunter", message="%(package)s %(version)s")
def main() -> None:
    """Run jobs on the right worker at the right time. Start with `shunter up`."""
