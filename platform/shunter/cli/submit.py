"""Commands that start work."""

import sys
from collections.abc import Iterable
from typing import Any

import click

from shunter.cli import FAILED
from shunter.cli.files import split_off_files
from shunter.cli.site import changeable_options, connect, given
from shunter.cli.terminal import json_option, print_json, print_table
from shunter.cli.waiting import wait_aloud
from shunter.client.records import failure
from shunter.errors import InvalidInput
from shunter.parsing.wording import quote, shorten
from shunter.protocol import references
from shunter.protocol.states import State


class _Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            pair = f"{error.option_name.lstrip('-')}=VALUE"
            ctx.fail(f"{error.format_message()} If it is the job's argument, write {pair}.")


@click.command(cls=_Submit)
@click.argument("job_type", metavar="TYPE")
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@changeable_options
@click.option("--group", metavar="GROUP", help="Run only on this worker group.")
@click.option("--estimate", metavar="DURATION", help="Expected run time, as 10m.")
@click.option("--memory", metavar="SIZE", help="As 2GiB.")
@click.option("--cpus", metavar="N")
@click.option("--resource", "resources", metavar="NAME=N", multiple=True, help="As gpu=1.")
@click.option("--size", metavar="N", help="Of the input, for estimates.")
@click.option("--retries", metavar="N", help="Further attempts after an exception.")
@click.option("--retry-on", metavar="CLASS", multiple=True, help="Only after these, as OSError.")
@click.option("--timeout", metavar="DURATION", help="The limit for one attempt.")
@click.option("--expires", metavar="WHEN", help="Cancel it if it has not started by then.")
@click.option("--start-at", metavar="WHEN", help="Not before then.")
@click.option("--after", metavar="ID", multiple=True, help="Once it, batch:ID or tree:ID succeeds.")
@click.option("--after-finished", metavar="ID", multiple=True, help="Once it ends in any way.")
@click.option("--rerun-if-lost/--no-rerun-if-lost", default=None, help="If its worker dies.")
@click.option("--preemptible/--no-preemptible", default=None, help="May be stopped for others.")
@click.option("--idempotency-key", metavar="KEY", help="The same key gives the same job.")
@click.option("--unique", metavar="KEY", help="One unfinished job for each key, as {url}.")
@click.option("--unique-for", metavar="DURATION", help="The key holds so long after a success.")
@click.option("--limit-key", metavar="KEY", help="What --concurrency and --rate count by.")
@click.option("--concurrency", metavar="N")
@click.option("--rate", metavar="N/PERIOD", help="As 30/min.")
@click.option("--notify/--no-notify", default=None, help="Tell me when it ends.")
@click.option("--wait", is_flag=True, help="Wait, and print the result in place of the id.")
@json_option
def submit(
    job_type: str, pairs: tuple[str, ...], wait: bool, as_json: bool, **options: Any
) -> None:
    """Submit one job, and print its id.

    Each value is read as its argument's type. Write a list or an object as JSON, and a file as
    its path.
    """
    site = connect()
    texts = by_name(pairs)
    files = split_off_files(site, job_type, texts) if texts else {}
    body = {"type": job_type, "args": files, "text": single(texts), "options": given(options)}
    job_id = site.create("jobs", body)
    if not wait:
        print_json(site.job(job_id) if as_json else job_id)
        return
    click.echo(f"Waiting for job {job_id}.", err=True)
    job = wait_aloud(site, job_id)
    if as_json:
        print_json(job)
    elif job["state"] == State.SUCCEEDED:
        print_json(job["result"])
        if any(references.find(job["result"])):
            click.echo(f"`shunter download {job_id}` saves its files.", err=True)
    else:
        raise failure(job)
    if job["state"] != State.SUCCEEDED:
        sys.exit(FAILED)


@click.command()
@json_option
def types(as_json: bool) -> None:
    """List the job types that you may submit."""
    found = connect().get("types")
    if as_json:
        print_json(found)
    elif not found:
        click.echo("No job types yet. They appear when a worker starts.", err=True)
    else:
        rows = (
            [
                each["name"] + (" (paused)" if each["paused"] else ""),
                _usage(each["schema"]),
                shorten(each["doc"].partition("\n")[0], 80),
            ]
            for each in found
        )
        print_table(["TYPE", "ARGUMENTS", "DESCRIPTION"], rows)


def by_name(pairs: Iterable[str]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InvalidInput(f"{quote(pair)} has no name. Write each argument as name=value.")
        texts.setdefault(name, []).append(text)
    return texts


def single(texts: dict[str, list[str]]) -> dict[str, str]:
    for name, values in texts.items():
        if len(values) > 1:
            raise InvalidInput(f"Argument {quote(name)} is given twice.")
    return {name: text for name, [text] in texts.items()}


def _usage(schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    return " ".join(
        name if name in required else f"[{name}]" for name in schema.get("properties", ())
    )
