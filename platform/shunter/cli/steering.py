"""Commands that change jobs."""

from typing import Any

import click

from shunter.cli.site import (
    as_filter,
    changeable_options,
    connect,
    filter_options,
    given,
    job_argument,
)
from shunter.cli.submit import by_name, single
from shunter.cli.terminal import json_option, print_json
from shunter.client import waiting
from shunter.client.backend import parse_id
from shunter.errors import InvalidInput, NotFound
from shunter.parsing.values import parse_json_or_text
from shunter.parsing.wording import counted, quote

all_option = click.option("--all", is_flag=True, default=None, help="Every job that you can see.")


@click.command()
@filter_options
@all_option
@json_option
def cancel(as_json: bool, **selection: Any) -> None:
    """Cancel jobs, by id or by filter. Running ones are stopped."""
    _act("cancel", "Cancelled", "unfinished jobs", selection, as_json)


@click.command()
@filter_options
@all_option
@click.option("--anyway", is_flag=True, help="Try rejected jobs, alone on the largest worker.")
@click.option("--start-over", is_flag=True, help="Discard their checkpoints and steps.")
@json_option
def retry(anyway: bool, start_over: bool, as_json: bool, **selection: Any) -> None:
    """Run failed or cancelled jobs again, by id or by filter."""
    if anyway and start_over:
        raise InvalidInput("--start-over is for failed and cancelled jobs. Leave out --anyway.")
    if anyway:
        _act("try-anyway", "Queued", "rejected jobs", selection, as_json)
    else:
        applies_to = "failed or cancelled jobs, unless an unfinished one has their unique key"
        _act("retry", "Queued", applies_to, selection, as_json, start_over=start_over)


@click.command("set")
@job_argument
@changeable_options
@json_option
def change(job_id: int, as_json: bool, **changes: Any) -> None:
    """Change a waiting job's priority, deadline or urgency."""
    job = connect().post(f"jobs/{job_id}", given(changes), method="PATCH")
    if as_json:
        print_json(job)
    else:
        click.echo(f"Changed job {job_id}.")


@click.command()
@job_argument
@click.argument("name")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--value", metavar="VALUE", help="The whole value, in place of keys.")
@json_option
def send(job_id: int, name: str, pairs: tuple[str, ...], value: str | None, as_json: bool) -> None:
    """Send an event, to answer a durable job's wait_for.

    A value is read as JSON if it is JSON, and as text otherwise.
    """
    if pairs and value is not None:
        raise InvalidInput("Give either KEY=VALUE pairs or --value.")
    fields = {key: parse_json_or_text(text) for key, text in single(by_name(pairs)).items()}
    connect().send_event(
        job_id, name, fields or (None if value is None else parse_json_or_text(value))
    )
    if as_json:
        print_json({"job": job_id, "name": name})
    else:
        click.echo(f"Sent {quote(name)} to job {job_id}.")


def _act(
    action: str,
    verb: str,
    applies_to: str,
    selection: dict[str, Any],
    as_json: bool,
    **query: object,
) -> None:
    site, chosen = connect(), as_filter(selection)
    # A mistyped id stops the command before it changes anything.
    ids = {parse_id("job", text) for text in selection["ids"]}
    if missing := [id for id, job in waiting.outcomes(site, sorted(ids)).items() if job is None]:
        raise NotFound(f"There is no job {min(missing)}.")
    count = site.post(f"jobs/{action}", chosen, query=query)["count"]
    if as_json:
        print_json({"count": count})
    else:
        click.echo(f"{verb} {counted(count, 'job')}.")
    if count < len(ids) and "tree" not in chosen:
        click.echo(f"Left {len(ids) - count:,} alone: this is for {applies_to}.", err=True)
