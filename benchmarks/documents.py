"""Many documents in and their results out, through the page, the command line and the API."""

import os
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.files import measured
from benchmarks.memory import anonymous_memory
from shunter.client.http import HttpBackend
from shunter.limits import KIB
from tests.harness import Installation, Servers
from tests.workloads import filed

INTERFACES = ("page", "cli", "api")
TYPE = filed.translate.name


@contextmanager
def step(label: str, site: list[psutil.Process]) -> Iterator[None]:
    def cpu_seconds() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in site)

    before = cpu_seconds()
    with measured(label, {"site": site}):
        yield
    click.echo(f"  The site's CPU time: {cpu_seconds() - before:.1f} s")


def through_page(page: Page, site: Installation, folder: Path) -> int:
    page.goto(f"{site.url}/upload/?type={TYPE}")
    page.get_by_label("Or a whole folder").set_input_files(folder)
    page.get_by_role("button", name="Check the files").click()
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url("**/batches/*/")
    return int(page.url.split("/")[-2])


def through_api(client: HttpBackend, archive: Path) -> int:
    headers = {"Content-Type": "application/zip", "Content-Length": str(archive.stat().st_size)}
    with archive.open("rb") as body:
        response = client.send("POST", "uploads", body, query={"type": TYPE}, headers=headers)
    return int(response.json()["batch"])


def run_command(site: Installation, token: str, *words: object) -> tuple[str, int]:
    """What it printed, and its peak memory in MiB."""
    process = subprocess.Popen(
        [sys.executable, "-m", "shunter", *map(str, words)],
        env=site.env | {"SHUNTER_TOKEN": token},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    peak = 0
    with suppress(psutil.Error):
        while process.poll() is None:
            peak = max(peak, anonymous_memory(psutil.Process(process.pid)))
            time.sleep(0.02)
    if process.wait():
        raise click.ClickException(f"shunter {words[0]} failed.")
    return process.stdout.read(), peak // 2**20


@click.command("documents")
@click.option("--count", default=2_000, show_default=True, type=click.IntRange(2))
@click.option("--kibibytes", default=4, show_default=True, type=click.IntRange(1))
@click.option("--through", multiple=True, type=click.Choice(INTERFACES), help="Default: all.")
@click.option("--run/--no-run", default=True, help="Run the last batch, and fetch its ZIP.")
def command(count: int, kibibytes: int, through: tuple[str, ...], run: bool) -> None:
    """Upload documents as an ordinary user. Prints each step's time and the site's peak growth."""
    with (
        TemporaryDirectory() as scratch,
        Servers() as servers,
        Installation(servers) as site,
        sync_playwright() as playwright,
    ):
        site.dispatcher()
        web = site.web().family()
        site.worker(filed.__name__).kill()  # It announces the type.
        token = site.token_for("clerk")
        client = HttpBackend(site.url, token)
        client.get("types")
        folder = Path(scratch, "documents")
        folder.mkdir()
        for interface in through or INTERFACES:
            site.client.post("jobs/cancel", {"all": True})
            for number in range(count):
                (folder / f"{number}.txt").write_bytes(os.urandom(kibibytes * KIB))
            if interface == "page":
                with playwright.chromium.launch(
                    executable_path=shutil.which("chromium")
                ) as browser:
                    page = browser.new_page()
                    page.set_default_timeout(600_000)
                    page.goto(f"{site.url}/login/")
                    page.get_by_label("Username").fill("clerk")
                    page.get_by_label("Password").fill(site.password)
                    page.keyboard.press("Enter")
                    page.wait_for_url(f"{site.url}/")
                    with step("Page, a folder", web):
                        batch = through_page(page, site, folder)
            elif interface == "cli":
                with step("Command, a folder", web):
                    printed, peak = run_command(site, token, "upload", folder, "--type", TYPE)
                click.echo(f"  The command's peak: {peak} MiB")
                batch = int(printed)
            else:
                archive = Path(shutil.make_archive(str(folder), "zip", folder))
                with step("API, a ZIP", web):
                    batch = through_api(client, archive)
            if client.batch(batch)["total"] != count:
                raise click.ClickException(f"Batch {batch} lacks jobs.")
        if run:
            site.worker(filed.__name__, slots=2)
            with step("Running the jobs", web):
                client.wait_batch(batch, None)
            results = Path(scratch, "results.zip")
            with step("Command, results as ZIP", web):
                _, peak = run_command(site, token, "export", batch, "-o", results)
            click.echo(f"  The command's peak: {peak} MiB")
            with zipfile.ZipFile(results) as found:
                names = {Path(name).name: name for name in found.namelist()}
                for path in folder.iterdir():
                    if found.read(names[f"{path.stem}-en.txt"]) != path.read_bytes().upper():
                        raise click.ClickException(f"The result of {path.name} is wrong.")
