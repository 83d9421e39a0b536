"""The `shunter` command.

To add a command, write a click command in a module and name it in `_SECTIONS`. One that needs the
servers' packages joins "Run" through the "shunter.commands" entry points instead. Either way its
module is imported only when it is called.
"""

import errno
import io
import sys
from functools import cache
from pkgutil import resolve_name
from typing import Any

import click

from shunter import instance
from shunter.cli.terminal import one_line
from shunter.errors import JobFailed, ShunterError, Unavailable
from shunter.parsing.wording import nearest, quote

# By the heading under which --help lists them.
_SECTIONS = {
    "Run": {"worker": "worker:worker", "run": "run:run"},
    "Submit": {
        "types": "submit:types",
        "submit": "submit:submit",
        "upload": "upload:upload",
    },
    "Follow": {
        "list": "following:list_jobs",
        "show": "following:show",
        "why": "following:why",
        "logs": "following:logs",
        "wait": "waiting:wait",
        "download": "files:download",
        "export": "export:export",
    },
    "Change": {
        "set": "steering:change",
        "send": "steering:send",
        "cancel": "steering:cancel",
        "retry": "steering:retry",
    },
    "Operate": {
        "workers": "operating:workers",
        "drain": "operating:drain",
        "pause": "operating:pause",
        "resume": "operating:resume",
        "policy": "operating:policy",
        "estimates": "operating:estimates",
        "report": "report:report",
        "env": "operating:env",
    },
}
_COMMANDS = {
    name: f"shunter.cli.{target}"
    for section in _SECTIONS.values()
    for name, target in section.items()
}
_LOAD_JOBS = ("up", "worker")  # In a Django project, they start it first.
_NEED_UNIX = ("demo", "dispatcher", "doctor", "flower", "manage", "up", "web", "worker")

FAILED = 1  # the job or a check failed
WRONG = 2  # the call or its input was wrong


@cache
def _plugged_in() -> dict[str, str]:
    from importlib.metadata import entry_points  # Reads every installed package's metadata.

    return {point.name: point.value for point in entry_points(group="shunter.commands")}


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def _needs_wsl() -> None:
    """Needs WSL on Windows."""
    raise Unavailable("This command needs Linux or macOS. On Windows, run it in WSL.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS | _plugged_in())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = _COMMANDS.get(cmd_name) or _plugged_in().get(cmd_name)
        if sys.platform == "win32" and cmd_name in _NEED_UNIX:
            return _needs_wsl
        if cmd_name in _LOAD_JOBS and instance.names_django_project():
            target = f"shunter_site.commands.project:{cmd_name}"
        command: click.Command | None = resolve_name(target) if target else None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in (_SECTIONS | {"Run": _plugged_in() | _SECTIONS["Run"]}).items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (name.ljust(10), command.get_short_help_str(limit=100))
                        for name in names
                        if (command := self.get_command(ctx, name))
                    ]
                )

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            ctx.fail(f"No such command {quote(name)}.{nearest(name, self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has Unicode.
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            path = (error.ctx or ctx).command_path
            message, status = f"{error.format_message()} See `{path} --help`.", WRONG
        except (ShunterError, TimeoutError) as error:
            failed = isinstance(error, JobFailed | TimeoutError) or type(error) is ShunterError
            message, status = str(error), FAILED if failed else WRONG
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"Cannot write {error.filename or 'the output'}: {error.strerror}."
            status = WRONG
        click.echo(f"Error: {one_line(message)}", err=True)
        sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shunter", message="%(package)s %(version)s")
def main() -> None:
    """Run jobs on the right worker at the right time. Start with `shunter up`."""
