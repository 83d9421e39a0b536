"""Submit a file of jobs, or many documents."""

import os
import re
import sys
from contextlib import redirect_stdout
from typing import Any

import click
import msgspec

from shunter.cli import WRONG, waiting
from shunter.cli.files import split_off_files
from shunter.cli.site import connect, given
from shunter.cli.submit import by_name
from shunter.cli.terminal import json_option, one_line, print_json
from shunter.cli.upload_body import Body, body_of
from shunter.client.http import HttpBackend
from shunter.errors import InvalidInput
from shunter.limits import UPLOAD_BYTES
from shunter.parsing.wording import counted, quote, shorten

UploadReport = dict[str, Any]

MOST_PRINTED = 50  # problems

_PAIR = re.compile(r"[\w.]+=")


@click.command()
@click.argument("words", metavar="PATH... [NAME=VALUE]...", nargs=-1, required=True)
@click.option("--type", metavar="TYPE", help="Needed unless the file has a type column.")
@click.option("--sheet", metavar="NAME", help="If several sheets could hold the jobs.")
@click.option("--encoding", metavar="NAME", help="As cp1252, if the file is not Unicode.")
@click.option("--table", metavar="NAME", help="Which of the files lists the jobs, or none.")
@click.option("--column", metavar="NAME=ROLE", multiple=True, help="As Size=job.size or Size=#.")
@click.option("--dry-run", is_flag=True, help="Say how the file is read, and submit nothing.")
@click.option("--skip-bad", is_flag=True, help="Submit the good rows, even if some are not.")
@click.option("--again", is_flag=True, help="Also the rows that have run already.")
@click.option("--notify", is_flag=True, help="Tell me when the batch ends.")
@click.option("--wait", is_flag=True, help="Wait. The exit status is 0 only if all succeed.")
@json_option
def upload(words: tuple[str, ...], wait: bool, as_json: bool, **choices: Any) -> None:
    """Submit a file of jobs or many documents, and print the batch's id.

    PATH is a table with one job a row (CSV, TSV, xlsx, JSON or JSON Lines), or - for standard
    input. For a type that takes a file, give files, folders or a ZIP: each file is a job, unless
    a table among them names the others.

    NAME=VALUE gives every job an argument, and job.NAME=VALUE an option.
    """
    pairs = [word for word in words if _PAIR.match(word) and not os.path.lexists(word)]
    if not (paths := [word for word in words if word not in pairs]):
        raise InvalidInput("Name a file or a folder to upload.")
    with body_of(paths) as body:
        site = connect()
        query = given(choices) | {"name": body.name} | _values(site, choices["type"], pairs)
        try:
            report = _send(site, body, query)
        except InvalidInput:
            if not choices["dry_run"] and body.size <= UPLOAD_BYTES:
                _list_problems(site, body, query)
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


def _values(site: HttpBackend, job_type: str | None, pairs: list[str]) -> dict[str, list[str]]:
    options = [pair.removeprefix("job.") for pair in pairs if pair.startswith("job.")]
    texts = by_name(pair for pair in pairs if not pair.startswith("job."))
    files = split_off_files(site, job_type, texts) if texts and job_type else {}
    texts |= {name: [msgspec.json.encode(value).decode()] for name, value in files.items()}
    arguments = [f"{name}={text}" for name, values in texts.items() for text in values]
    return {"arg": arguments, "option": options}


def _send(site: HttpBackend, body: Body, query: dict[str, Any]) -> UploadReport:
    response = site.send(
        "POST", "uploads", body, query=query, headers=body.headers, resend=not query["again"]
    )
    return msgspec.json.decode(response.data, type=UploadReport)


def _list_problems(site: HttpBackend, body: Body, query: dict[str, Any]) -> None:
    """A refusal names only the first bad row."""
    report = _send(site, body, query | {"dry_run": True})
    if report["bad_rows"]:
        _tell(report)
        fix = "Mend them, or use --skip-bad." if report["jobs"] else "Mend them."
        raise InvalidInput(f"{_rows(report)} cannot be used, so nothing was submitted. {fix}")


def _tell(report: UploadReport) -> None:
    lines = list(report["notes"])
    for kind in ("warnings", "problems"):
        for each in report[kind][:MOST_PRINTED]:
            column = f", column {quote(each['column'])}" if each["column"] else ""
            mark = "Warning: " if kind == "warnings" else ""
            lines.append(f"{mark}Row {each['row']}{column}: {each['message']}")
        if len(report[kind]) > MOST_PRINTED:
            lines.append(f"There are more {kind}. --dry-run --json lists up to 1,000.")
    if report["left_out"]:
        batches = ", ".join(map(str, report["earlier_batches"]))
        lines.append(
            f"Left out {counted(report['left_out'], 'row')} that already ran"
            f"{f' in batch {batches}' if batches else ''}. Use --again to run them once more."
        )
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
