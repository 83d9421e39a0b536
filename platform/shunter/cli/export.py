"""Save a batch as a file."""

import shutil
from pathlib import Path
from tempfile import TemporaryFile

import click
import urllib3

from shunter.cli.site import connect
from shunter.client.backend import parse_id
from shunter.errors import InvalidInput, Unavailable
from shunter.parsing.wording import harmless, quote


@click.command()
@click.argument("batch", metavar="BATCH")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="A .csv, .xlsx or .zip file. By default, CSV goes to standard output.",
)
def export(batch: str, output: str) -> None:
    """Save a batch's rows, each with its state, result and error so far.

    A ZIP holds that table and every file of the results, named after its input.
    """
    format = "csv" if output == "-" else Path(output).suffix.lower().removeprefix(".")
    if format not in ("csv", "xlsx", "zip"):
        raise InvalidInput(f"{quote(output)} names no format. End it in .csv, .xlsx or .zip.")
    path = f"batches/{parse_id('batch', batch)}/export"
    response = connect().send("GET", path, query={"format": format}, stream=True)
    try:
        # An earlier file is left alone until the whole of the new one has arrived.
        with TemporaryFile() as whole:
            shutil.copyfileobj(response, whole)
            whole.seek(0)
            with click.open_file(output, "wb") as file:
                if format == "csv" and file.isatty():
                    file.writelines(harmless(line.decode()).encode() for line in whole)
                else:
                    shutil.copyfileobj(whole, file)
    except urllib3.exceptions.HTTPError:
        raise Unavailable("The download was cut off, and nothing was saved. Try again.") from None
    except BrokenPipeError:
        raise  # Click ends quietly, as a pipe into `head` expects.
    except OSError as error:
        raise InvalidInput(f"Cannot write {quote(output)}: {error.strerror}.") from None
