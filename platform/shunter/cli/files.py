"""Files on the command line: paths as arguments, and `shunter download`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import click

from shunter.cli.site import connect
from shunter.cli.terminal import json_option, one_line, print_json
from shunter.client.backend import parse_id
from shunter.client.http import HttpBackend
from shunter.client.records import failure
from shunter.errors import InvalidInput
from shunter.parsing import typed_text
from shunter.parsing.formatted_values import with_files
from shunter.parsing.typed_text import Schema
from shunter.protocol import references
from shunter.protocol.states import FINAL, State
from shunter.sdk import arguments
from shunter.sdk.file import File
from shunter.sdk.sending import Sender


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--batch", metavar="ID", help="All the results of a batch, in a folder for each job.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="FOLDER",
    help="[default: the working directory]",
)
@click.option("--inputs", is_flag=True, help="The files in its arguments instead.")
@json_option
def download(
    job_id: str | None, batch: str | None, output: Path, inputs: bool, as_json: bool
) -> None:
    """Save the files in a job's result, and print their paths.

    Nothing is overwritten: a name that is taken gets a number.
    """
    if (job_id is None) == (batch is None) or (batch and inputs):
        raise InvalidInput("Name one job, or a batch with --batch. Only a job takes --inputs.")
    site = connect()
    if batch is None:
        values = iter([(output, _value_of(site, parse_id("job", job_id), inputs))])
    else:
        results = site.results(parse_id("batch", batch))
        values = ((output / str(int(job["id"])), job["result"]) for job in results)
    saved = []
    for folder, value in values:
        for reference in {each["$file"]: each for each in references.find(value)}.values():
            saved.append(str(_save(File.from_reference(reference, site), folder)))
            if not as_json:
                click.echo(one_line(saved[-1]))
    if as_json:
        print_json(saved)
    elif not saved:
        click.echo(f"The {'arguments name' if inputs else 'result names'} no file.", err=True)


def split_off_files(
    site: HttpBackend, job_type: str, given: dict[str, list[str]]
) -> dict[str, object]:
    """Take out of `given` the arguments that name local files, store those, and return them."""
    root: Schema = next((each["schema"] for each in site.get("types", name=job_type)), {})
    values: dict[str, object] = {}
    for name, schema in root.get("properties", {}).items():
        texts = given.get(name, [""])
        if not texts[0].strip():
            continue
        if len(texts) == 1 and texts[0].startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                value = json.loads(texts[0])
                if (named := with_files(value, schema, root, _file)) != value:
                    values[name] = named
                continue
        if typed_text.takes_files(schema, root):
            values[name] = [_file(path) for text in texts for path in _paths(text)]
        elif typed_text.takes_file(schema, root) and len(texts) == 1:
            values[name] = _file(texts[0])
    for name in values:
        del given[name]
    return dict(json.loads(Sender(site).send(arguments.encode(values))))


def _file(text: str) -> File:
    return File(Path(text).expanduser() if text.startswith("~/") else text)


def _paths(text: str) -> Iterator[str]:
    with suppress(OSError):
        if Path(text).exists():  # Its name may have a comma.
            return iter([text])
    return (each.strip() for each in text.split(",") if each.strip())


def _value_of(site: HttpBackend, job_id: int, inputs: bool) -> object:
    job = site.job(job_id)
    if inputs:
        return job["args"]
    if job["state"] not in FINAL:
        raise InvalidInput(f"Job {job_id} is still {job['state']}. Run `shunter wait {job_id}`.")
    if job["state"] != State.SUCCEEDED:
        raise failure(job)
    return job["result"]


def _save(file: File, folder: Path) -> Path:
    name = Path(file.name)
    names = (file.name if n == 1 else f"{name.stem}-{n}{name.suffix}" for n in count(1))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return file.save(next(folder / each for each in names if not (folder / each).exists()))
    except OSError as error:
        raise InvalidInput(f"Cannot write to {folder}: {error.strerror}. Choose another.") from None
