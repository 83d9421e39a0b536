"""How long a file of jobs takes to be checked and accepted, and to be exported."""

import csv
import json
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import xlsxwriter

from tests.harness import Installation, Servers

CASES = ("csv", "csv-own-options", "csv-european", "jsonl", "json", "xlsx")

# Each case has a process to itself, so that its peak memory is its own.
MEASURE = """
import csv, json, psutil, resource, sys, time
from pathlib import Path
from shunter_site.startup import setup_django
setup_django()
from django.contrib.auth.models import User
from python_calamine import CalamineWorkbook
from shunter_jobs.services import job_types
from shunter_jobs.models import Account
from shunter_jobs.services.uploads import accepting, checking, contents, export
from shunter_jobs.store import sql
from tests.workloads.filed import product

path = Path(sys.argv[1])
postgres = psutil.Process(sql.run("SELECT pg_backend_pid()")[0][0])

def timed(work):
    def clocks():
        used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        own = sum(each.ru_utime + each.ru_stime for each in used)
        return time.monotonic(), own + sum(postgres.cpu_times()[:2])
    before = clocks()
    work()
    return [end - start for start, end in zip(before, clocks())]

def upload():
    global batch
    choices = contents.Choices(product.name)
    with path.open("rb") as file:
        with checking.check(file, path.name, user, choices) as checked:
            batch = accepting.accept(checked, user, skip_bad=False)

def parse():
    if path.suffix == ".xlsx":
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    elif path.suffix == ".json":
        json.loads(path.read_bytes())
    else:
        lines = path.open(encoding="utf-8")
        sum(1 for _ in (csv.reader(lines) if path.suffix == ".csv" else map(json.loads, lines)))

job_types.register([product.spec])
user = User.objects.create(username=path.name)
Account.objects.create(user=user, waiting_quota=10**7)
figures = {"upload": timed(upload), "jobs": batch.total}
if path.stem in ("csv", "xlsx"):
    figures["export"] = timed(lambda: export.export(batch, path.stem).file_to_stream.close())
who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
figures["peak"] = max(resource.getrusage(each).ru_maxrss for each in who)
figures["parser"] = timed(parse)
print(json.dumps(figures))
"""


def rows(case: str, count: int) -> Iterator[dict[str, Any]]:
    for number in range(count):
        day = date(2027, 1, 1) + timedelta(number % 700)
        row = {"sku": f"{number:08}", "name": f"Café {number}", "count": number % 5_000}
        row |= {"price": number / 100, "day": day, "active": number % 2 == 0}
        if case == "csv-own-options":
            deadline = datetime(2040, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
            row |= {"priority": number % 10 + 1, "deadline": f"{deadline:%Y-%m-%d %H:%M:%S}"}
        elif case == "csv-european":
            row |= {"price": str(row["price"]).replace(".", ","), "day": f"{day:%d/%m/%Y}"}
        yield row


def write(folder: Path, case: str, count: int) -> Path:
    path = folder / f"{case}.{case.partition('-')[0]}"
    header = list(next(rows(case, 1)))
    if case == "xlsx":
        options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, header)
            for number, row in enumerate(rows(case, count), 1):
                sheet.write_row(number, 0, row.values())
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = (
            json.dumps(row, default=str, ensure_ascii=False, separators=",:")
            for row in rows(case, count)
        )
        if case == "jsonl":
            file.writelines(f"{line}\n" for line in lines)
        elif case == "json":
            file.writelines(("," if at else "[") + line for at, line in enumerate(lines))
            file.write("]")
        else:
            writer = csv.writer(file, delimiter=";" if case == "csv-european" else ",")
            writer.writerow(header)
            writer.writerows(row.values() for row in rows(case, count))
    return path


@click.command("uploads")
@click.option("--rows", "count", default=100_000, show_default=True, type=click.IntRange(1))
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), help="Default: all.")
def command(count: int, cases: tuple[str, ...]) -> None:
    """Upload a file of each kind as an ordinary user. CPU time includes Postgres's."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    click.echo(f"{'':16}{'parser':>9}{'upload':>9}{'its CPU':>9}{'export':>9}{'its CPU':>9}   peak")
    with Servers() as servers, Installation(servers) as site, TemporaryDirectory() as folder:
        for case in cases or CASES:
            path = write(Path(folder), case, count)
            finished = site.python("-c", MEASURE, path, timeout=None)
            if finished.returncode:
                raise click.ClickException(finished.stderr)
            figures = json.loads(finished.stdout)
            if figures["jobs"] != count:
                raise click.ClickException(f"{case} gave {figures['jobs']:,} jobs.")
            times = [figures["parser"][0], *figures["upload"], *figures.get("export", ())]
            cells = "".join(f"{seconds:7.2f} s" for seconds in times)
            click.echo(f"{case:16}{cells:45}{figures['peak'] / unit:7.0f} MiB")
