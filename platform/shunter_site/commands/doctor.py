"""`shunter doctor`: what is wrong, and how to mend it."""

import sys

import click
import msgspec

from shunter.cli import FAILED
from shunter.cli.terminal import json_option, one_line, print_json
from shunter.logs import mask_passwords
from shunter_site.checkup import CHECKS, examine

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option(
    "--only", type=click.Choice(CHECKS), multiple=True, help="Make only this check. Repeatable."
)
@json_option
def doctor(only: tuple[str, ...], as_json: bool) -> None:
    """Check this installation, and say how to mend what is wrong."""
    found = []
    for check, finding in examine(only or CHECKS):
        message = mask_passwords(finding.message)
        found.append({"check": check, **msgspec.structs.asdict(finding), "message": message})
        if not as_json:
            status = click.style(f"{finding.status:8}", fg=_COLOURS.get(finding.status))
            click.echo(f"{status} {check:11} {one_line(message)}")
            if finding.fix:
                click.echo(f"{'':21}{one_line(finding.fix)}")
    if as_json:
        print_json(found)
    # A check that was asked for by name must not pass by being skipped.
    failing = ("failed", "skipped") if only else ("failed",)
    if any(each["status"] in failing for each in found):
        sys.exit(FAILED)
