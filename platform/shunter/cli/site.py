"""What the commands that talk to a site share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from shunter import instance
from shunter.client.backend import parse_id
from shunter.client.http import HttpBackend
from shunter.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])


def connect() -> HttpBackend:
    return HttpBackend(instance.require("SHUNTER_URL"), instance.require("SHUNTER_TOKEN"))


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Without the flags that were left out."""
    return {name: value for name, value in values.items() if value not in (None, ())}


def as_filter(flags: dict[str, Any]) -> dict[str, Any]:
    """The values of `filter_options`, as the API takes them."""
    chosen = given(flags)
    if chosen.get("tree"):
        if len(ids := chosen.pop("ids", ())) != 1:
            raise InvalidInput("--tree takes the id of one job.")
        chosen["tree"] = ids[0]
    return chosen


job_argument = click.argument(
    "job_id", metavar="ID", callback=lambda _context, _parameter, value: parse_id("job", value)
)

filter_options = together(
    click.argument("ids", metavar="[ID]...", nargs=-1),
    click.option("--state", multiple=True, metavar="STATE", help="Such as queued. Repeatable."),
    click.option("--type", metavar="TYPE"),
    click.option("--batch", metavar="ID"),
    click.option("--parent", metavar="ID", help="Submitted by this job."),
    click.option("--tree", is_flag=True, default=None, help="The one job, with its descendants."),
    click.option("--group", metavar="GROUP", help="Dedicated to this worker group."),
    click.option("--since", metavar="WHEN", help="Submitted since a time, or within, as 2h."),
    click.option("--search", metavar="TEXT", help="In the type, the arguments or the error."),
)

changeable_options = together(
    click.option("--priority", metavar="N", help="From 1 to 10; 10 goes first."),
    click.option("--deadline", metavar="WHEN", help="A time, or a duration such as 2h."),
    click.option("--urgent/--no-urgent", default=None, help="Ahead of all other work."),
)
