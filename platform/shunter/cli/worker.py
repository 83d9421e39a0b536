"""`shunter worker`."""

import re
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import click

from shunter import instance, logs
from shunter.errors import InvalidInput
from shunter.limits import MIB
from shunter.parsing.values import parse_duration
from shunter.protocol.options import check_group, check_name, parse_options, parse_resources
from shunter.protocol.spec import DEFAULT_GROUP

_LEAST_MEMORY = 32 * MIB


def _parsed(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(ctx: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except InvalidInput as error:
            raise click.BadParameter(re.sub(r"^Option '\w+': ", "", str(error))) from None

    return callback


def _memory(value: str) -> int:
    memory = parse_options({"memory": value}).memory or 0
    if memory < _LEAST_MEMORY:
        raise InvalidInput(f"no job fits in less than {_LEAST_MEMORY // MIB}MiB.")
    return memory


def _groups(values: tuple[str, ...]) -> list[str]:
    names = [check_group(name) for value in values for name in value.split(",")]
    return list(dict.fromkeys(names)) or [DEFAULT_GROUP]


def _resources(values: tuple[str, ...]) -> dict[str, int]:
    # gpu=0 is not the same as saying nothing, which takes every GPU.
    says_gpu = re.search(r"(^|[,;])\s*gpu\s*=", ",".join(values))
    return ({"gpu": 0} if says_gpu else {}) | parse_resources(",".join(values))


@click.command()
@click.argument("modules", nargs=-1, required=True, metavar="MODULE...")
@click.option(
    "--group",
    "groups",
    multiple=True,
    callback=_parsed(_groups),
    help="It runs this group's jobs, and general ones. May be repeated.  [default: default]",
)
@click.option("--name", callback=_parsed(check_name), help="[default: the host's name]")
@click.option(
    "--slots",
    type=click.IntRange(1, 1024),
    help="The most jobs at once.  [default: 4 for each CPU]",
)
@click.option(
    "--cpus",
    metavar="NUMBER",
    callback=_parsed(lambda value: parse_options({"cpus": value}).cpus),
    help="CPUs for its jobs.  [default: all of the machine or container]",
)
@click.option(
    "--memory",
    metavar="SIZE",
    callback=_parsed(_memory),
    help="Memory for its jobs, as 8GiB.  [default: nearly all of the machine or container]",
)
@click.option(
    "--resource",
    "resources",
    metavar="NAME=COUNT",
    multiple=True,
    callback=_parsed(_resources),
    help="Something that jobs can ask for, as gpu=2. May be repeated.",
)
@click.option(
    "--release",
    default="",
    callback=_parsed(lambda value: value and check_name(value)),
    help="The version of the code, recorded with each attempt.",
)
@click.option(
    "--grace",
    metavar="DURATION",
    callback=_parsed(parse_duration),
    help="When draining, hand back jobs that still run after this long.  [default: wait]",
)
def worker(**settings: Any) -> None:
    """Run the jobs that the modules define.

    Ctrl-C or SIGTERM lets running jobs finish. A second one hands them back.
    """
    url = instance.require("SHUNTER_BROKER_URL")
    # Celery imports Django wherever it finds it. Jobs run in other processes, which are free to.
    sys.modules.setdefault("django", None)  # type: ignore[arg-type]
    from shunter.broker.topology import group_user
    from shunter.worker.service import WorkerService
    from shunter.worker.settings import Settings

    first, *others = settings["groups"]
    if others and urlsplit(url).username == group_user(first):
        raise InvalidInput(
            f"The broker login of group {first} reaches no other group's jobs. "
            "Give one --group, or use the dispatcher's login."
        )
    logs.configure()
    sys.exit(0 if WorkerService(url, Settings(**settings)).run() else 1)
