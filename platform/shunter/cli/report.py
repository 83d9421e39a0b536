"""`shunter report`: how well jobs were served."""

import click

from shunter.cli.site import connect
from shunter.cli.terminal import json_option, local_time, print_json, print_table


@click.command()
@click.option("--since", default="24h", show_default=True, metavar="WHEN", help="Or how long ago.")
@click.option("--until", default="0s", metavar="WHEN", help="Default: now.")
@click.option("--split", metavar="WHEN", help="Show before and after this time side by side.")
@click.option(
    "--against", nargs=2, metavar="SINCE UNTIL", help="Show another period beside the first."
)
@json_option
def report(
    since: str, until: str, split: str | None, against: tuple[str, str] | None, as_json: bool
) -> None:
    """Show the waits, deadline misses and utilisation of a period, or of two."""
    if split and against:
        raise click.UsageError("Give either --split or --against.")
    if split:
        periods = {"BEFORE": (since, split), "AFTER": (split, until)}
    else:
        periods = {"PERIOD": (since, until)} | ({"AGAINST": against} if against else {})
    site = connect()
    reports = [site.get("report", since=start, until=end) for start, end in periods.values()]
    columns = [
        {"From": local_time(each["since"]), "To": local_time(each["until"]), **each.pop("readable")}
        for each in reports
    ]
    if as_json:
        print_json(reports)
    else:
        rows = ([label, *(column[label] for column in columns)] for label in columns[0])
        print_table(["MEASURE", *periods], rows)
