"""Submit a file of jobs."""

import sys
from contextlib import redirect_stdout
from typing import Any, BinaryIO

import click
import msgspec

from shunter.cli import WRONG, waiting
from shunter.cli.site import connect, given
from shunter.cli.terminal import json_option, one_line, print_json
from shunter.client.http import HttpBackend
from shunter.errors import InvalidInput
from shunter.limits import UPLOAD_BYTES
from shunter.parsing.units import format_bytes
from shunter.parsing.wording import quote, shorten

UploadReport = dict[str, Any]

MOST_PRINTED = 50  # problems


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--type", metavar="TYPE", help="Needed unless the file has a type column.")
@click.option("--sheet", metavar="NAME", help="If several sheets could hold the jobs.")
@click.option("--encoding", metavar="NAME", help="As cp1252, if the file is not Unicode.")
@click.option("--dry-run", is_flag=True, help="Say how the file is read, and submit nothing.")
@click.option("--skip-bad", is_flag=True, help="Submit the good rows, even if some are not.")
@click.option("--again", is_flag=True, help="Even if these jobs were uploaded before.")
@click.option("--notify", is_flag=True, help="Tell me when the batch ends.")
@click.option("--wait", is_flag=True, help="Wait. The exit status is 0 only if all succeed.")
@json_option
def upload(file: BinaryIO, wait: bool, as_json: bool, **choices: Any) -> None:
    """Submit a file of jobs, and print the batch's id.

    FILE is CSV, TSV, xlsx, JSON or JSON Lines, with one job a row, or - for standard input.
    """
    data = file.read(UPLOAD_BYTES + 1)
    if len(data) > UPLOAD_BYTES:
        raise InvalidInput(f"The file is over the limit of {format_bytes(UPLOAD_BYTES)}. Split it.")
    site = connect()
    query = given(choices) | {"name": click.format_filename(getattr(file, "name", ""), True)}
    try:
        report = _send(site, data, query)
    except InvalidInput:
        if not choices["dry_run"]:
            _list_problems(site, data, query)
        raise
    _tell(report)
    if as_json:
        print_json(report)
    elif choices["dry_run"]:
        _preview(report)
    else:
        click.echo(report["batch"])
    if choices["dry_run"]:
        sys.exit(
            WRONG if report["bad_rows"] and not (choices["skip_bad"] and report["jobs"]) else 0
        )
    if wait:
        with redirect_stdout(sys.stderr):  # Standard output is the id alone.
            click.get_current_context().invoke(waiting.wait, batch=str(report["batch"]))


def _send(site: HttpBackend, data: bytes, query: dict[str, Any]) -> UploadReport:
    headers = {"Content-Type": "application/octet-stream"}
    response = site.send(
        "POST", "uploads", data, query=query, headers=headers, resend=not query["again"]
    )
    return msgspec.json.decode(response.data, type=UploadReport)


def _list_problems(site: HttpBackend, data: bytes, query: dict[str, Any]) -> None:
    """A refusal names only the first bad row."""
    report = _send(site, data, query | {"dry_run": True})
    if report["bad_rows"]:
        _tell(report)
        fix = "Mend them, or use --skip-bad." if report["jobs"] else "Mend them."
        raise InvalidInput(f"{_rows(report)} cannot be used, so nothing was submitted. {fix}")


def _tell(report: UploadReport) -> None:
    lines = list(report["notes"])
    for problem in report["problems"][:MOST_PRINTED]:
        column = f", column {quote(problem['column'])}" if problem["column"] else ""
        lines.append(f"Row {problem['row']}{column}: {problem['message']}")
    if len(report["problems"]) > MOST_PRINTED:
        lines.append("There are more problems. --dry-run --json lists up to 1,000.")
    if report["repeated"]:
        lines.append(
            f"These jobs were already submitted, as batch {report['batch']}. "
            "Use --again to run them once more."
        )
    elif report["batch"]:
        skipped = f" Skipped {_rows(report)}." if report["bad_rows"] else ""
        lines.append(f"Submitted batch {report['batch']}: {_jobs(report)}.{skipped}")
    for line in lines:
        click.echo(one_line(line), err=True)


def _preview(report: UploadReport) -> None:
    read_as = (report[name] for name in ("format", "separator", "encoding", "sheet"))
    lines = [f"Read as {', '.join(filter(None, read_as))}."]
    for sample in report["samples"]:
        values = (msgspec.json.encode(sample[part]).decode() for part in ("args", "options"))
        lines.append(f"Row {sample['row']}: {shorten(' '.join(values).removesuffix(' {}'), 200)}")
    refused = f" {_rows(report)} cannot be used." if report["bad_rows"] else ""
    for line in [*lines, f"Ready: {_jobs(report)}.{refused} Nothing was submitted."]:
        click.echo(one_line(line))


def _jobs(report: UploadReport) -> str:
    return ", ".join(f"{count:,} of {name}" for name, count in report["types"].items()) or "no jobs"


def _rows(report: UploadReport) -> str:
    return f"{report['bad_rows']:,} of {report['bad_rows'] + report['jobs']:,} rows"
