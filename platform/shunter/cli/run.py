"""`shunter run`."""

import sys
from collections.abc import Iterator
from typing import IO, Any

import click
from msgspec import Raw, json

from shunter import instance
from shunter.cli import FAILED
from shunter.cli.site import connect, job_argument
from shunter.cli.terminal import print_json
from shunter.client import backend
from shunter.client.http import HttpBackend
from shunter.client.records import Record
from shunter.errors import InvalidInput, NotFound
from shunter.parsing.wording import harmless, quote
from shunter.protocol.references import Reference
from shunter.protocol.spec import Options, Submission
from shunter.protocol.states import Outcome, State
from shunter.protocol.wire import End, Parent
from shunter.sdk import failures, sentry
from shunter.sdk.definition import JobType
from shunter.sdk.loading import load_modules
from shunter.testing.memory import MemoryBackend


@click.command()
@job_argument
@click.argument("modules", nargs=-1, metavar="[MODULE]...")
@click.option("--pdb", "debug", is_flag=True, help="Enter the debugger where it raises.")
def run(job_id: int, modules: tuple[str, ...], debug: bool) -> None:
    """Run a stored job's function here, and store nothing.

    It gets the job's arguments, files and parents. Name MODULE if its code is not found.
    """
    site = connect()
    record = site.job(job_id)
    job_type = _find_code(site, record["type"], modules)
    here = _Rehearsal(site, job_id, debug)
    with backend.using_everywhere(here):
        arguments = [Raw(json.encode(record["args"]))]
        options = Options(retries=0)
        here.submit(
            Submission(type=job_type.name, arguments=arguments, options=options, spec=job_type.spec)
        )
        here.give(job_id, list(map(_parent, _parents(site, job_id))), record["owner"])
        [job] = here.jobs
        here.run_until(lambda: any(end.outcome is not Outcome.WAITING for end in job.attempts))
    if children := here.children(job_id):
        click.echo(f"Jobs that it submitted, which are not stored: {len(children):,}.", err=True)
    if job.state is State.SUCCEEDED:
        print_json(job.result)
        return
    end = job.attempts[-1]
    if not (debug and end.traceback):
        click.echo(harmless(end.traceback or end.error or here.job(job_id)["reason"]), err=True)
    sys.exit(FAILED)


class _Rehearsal(MemoryBackend):
    """A sandbox that can read the site's files."""

    def __init__(self, site: HttpBackend, job_id: int, debug: bool) -> None:
        super().__init__(first_id=job_id)
        self._site = site
        self._debug = debug

    def fetch_file(self, reference: Reference, sink: IO[bytes]) -> None:
        try:
            super().fetch_file(reference, sink)
        except NotFound:
            self._site.fetch_file(reference, sink)

    def note_error(self, end: End, error: BaseException) -> None:
        """The attempt has not ended yet, so its files and `current` can be looked at."""
        if self._debug:
            import pdb

            click.echo(harmless(end.traceback), err=True)
            pdb.post_mortem(next(failures.leaves(error)).__traceback__ or error.__traceback__)


def _find_code(site: HttpBackend, name: str, modules: tuple[str, ...]) -> JobType[..., Any]:
    if instance.names_django_project():
        types = load_modules(instance.through_django(modules))
    else:
        announced = (each["module"] for each in site.get("types", name=name) if each["module"])
        types = load_modules(modules or [next(announced, name.rpartition(".")[0] or name)])
    if name not in types:
        raise InvalidInput(f"The code here has no job type {quote(name)}. Name its MODULE.")
    sentry.unreported.update(types)
    return types[name]


def _parents(site: HttpBackend, job_id: int) -> Iterator[Record]:
    for link in site.pages(f"jobs/{job_id}/dependencies"):
        if link["batch"]:
            yield from site.results(link["batch"])
        elif link["tree"]:
            yield from site.tree_results(link["job"])
        else:
            yield site.job(link["job"])


def _parent(record: Record) -> Parent:
    cancelled = record["state"] == State.CANCELLED
    error = record["error"] or (record.get("reason") if cancelled else "")
    return Parent(record["id"], record["state"], record["result"], error or "")
