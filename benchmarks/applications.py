"""The three example applications share one fleet, first under `fifo` and then under `smart`."""

import time
from datetime import date, datetime, timedelta

import click

from shunter import File
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from shunter_examples import etl, prices, texts
from tests.examples.prose import prose
from tests.harness import Installation, Servers, eventually

DAY = date(2024, 3, 31)
RESAMPLES = 1500
PAGES_A_SHOP = 16
SUMMARY_SENTENCES = (200, 400, 600, 800)
REPORTS, REPORT_EVERY_SECONDS, REPORT_DUE_IN = 10, 1.0, timedelta(seconds=3)


class Teams:
    """One user for each application. Every round brings the same work at the same times."""

    def __init__(self, site: Installation) -> None:
        self._site = site
        self._analysts, self._buyers, self._readers = (
            HttpBackend(site.url, site.token_for(name, staff=True))
            for name in ("analysts", "buyers", "readers")
        )
        with using(self._readers):
            self._texts: list[File] = [prose(count).store() for count in SUMMARY_SENTENCES]

    def warm_up(self) -> None:
        """So that both policies start with synced tables and learned estimates."""
        with using(self._analysts):
            for _ in range(2):
                etl.close_month.submit(DAY, RESAMPLES // 5)
                etl.close_day.submit(DAY)
        self._collect(pages=2)
        self._read(copies=1)
        self._await_all()

    def play(self) -> None:
        with using(self._analysts):
            etl.monthly_analysis.submit_many([{"day": DAY, "resamples": RESAMPLES}] * 6)
        self._collect(PAGES_A_SHOP)
        self._read(copies=5)
        for _ in range(REPORTS):
            with using(self._analysts):
                sync = etl.sync.submit(DAY, DAY)
                due = self.now() + REPORT_DUE_IN
                etl.daily_report.options(after=sync, deadline=due).submit(DAY)
            time.sleep(REPORT_EVERY_SECONDS)
        self._await_all()

    def now(self) -> datetime:
        return self._site.sql("SELECT now()")[0][0]

    def _collect(self, pages: int) -> None:
        shops = {"north": prices.collect, "south": prices.collect.options(group="partner")}
        with using(self._buyers):
            for shop, collect in shops.items():
                urls = (f"http://{shop}.example/products/{number}" for number in range(pages))
                collect.submit_many({"url": url} for url in urls)

    def _read(self, copies: int) -> None:
        with using(self._readers):
            for kind in (texts.summary, texts.frequencies):
                kind.submit_many([{"text": text} for text in self._texts] * copies)

    def _await_all(self) -> None:
        sql = self._site.sql
        under_way = "SELECT FROM shunter_job WHERE finished_at IS NULL LIMIT 1"
        eventually(lambda: time.sleep(0.2) or not sql(under_way), timeout=300)
        if failed := sql("SELECT type, error FROM shunter_job WHERE state <> 'succeeded'"):
            raise click.ClickException(f"{len(failed)} jobs failed, such as {failed[0]}.")


def _shunter(site: Installation, *arguments: str) -> str:
    finished = site.cli(*arguments)
    if finished.returncode:
        raise click.ClickException(finished.stderr)
    return finished.stdout


@click.command("applications")
def command() -> None:
    """Run ETL, price collection and text analysis at once, under fifo and then smart."""
    with Servers() as servers, Installation(servers) as site:
        site.dispatcher()
        site.web()
        for group in ("default", "partner"):
            site.worker("shunter_examples", group=group, cpus=1, slots=4, memory="1GiB")
        teams = Teams(site)
        teams.warm_up()
        starts = []
        for policy in ("fifo", "smart"):
            _shunter(site, "policy", policy)
            click.echo(f"Running all three under {policy}.", err=True)
            starts.append(teams.now().isoformat())
            teams.play()
        report = _shunter(site, "report", f"--since={starts[0]}", f"--split={starts[1]}")
        click.echo(f"shunter report, before (fifo) and after (smart):\n{report}")
