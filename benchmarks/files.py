"""One large file on each of its four journeys, with the memory that they take."""

import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import psutil

from benchmarks.memory import anonymous_memory
from shunter import File
from shunter.client.backend import using
from shunter.limits import MIB
from tests.harness import Installation, Servers
from tests.workloads import filing

SAMPLE_SECONDS = 0.02


@contextmanager
def measured(label: str, parts: dict[str, list[psutil.Process]]) -> Iterator[None]:
    def sample() -> dict[str, int]:
        return {name: sum(map(anonymous_memory, family)) for name, family in parts.items()}

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(sample())

    samples, done, started = [sample()], threading.Event(), time.monotonic()
    threading.Thread(target=watch, daemon=True).start()
    yield
    seconds = time.monotonic() - started
    done.set()
    growth = {name: max(each[name] for each in samples) - samples[0][name] for name in parts}
    grown = ", ".join(f"{name} +{grew / MIB:.0f} MiB" for name, grew in growth.items())
    click.echo(f"{label:<24}{seconds:5.1f} s   {grown}")


def digest(path: Path) -> bytes:
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


@click.command("files")
@click.option("--mebibytes", default=1024, show_default=True, type=click.IntRange(1))
def command(mebibytes: int) -> None:
    """Send a file to the site, to a job and back. Prints each step's time and peak growth."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Servers() as servers,
        Installation(servers) as installation,
        using(installation.client),
    ):
        original = Path(folder, "original")
        with original.open("wb") as sink:
            sink.writelines(os.urandom(MIB) for _ in range(mebibytes))
        installation.dispatcher()
        site, worker = installation.web(), installation.worker(filing.__name__)
        filing.rename.submit(File.new("warm-up")).result()
        parts = {"client": [psutil.Process()], "site": site.family(), "worker": worker.family()}
        with measured("Client to site", parts):
            stored = File(original).store()
        with measured("Site to job", parts):
            filing.fetch.submit(stored).result()
        with measured("Site to job, and back", parts):
            result = filing.rename.submit(stored).result()
        with measured("Site to client", parts):
            copy = result.save(folder)
        if digest(copy) != digest(original):
            raise click.ClickException("The file came back changed.")
