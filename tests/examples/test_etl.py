import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

import shunter
from shunter import Fail, testing
from shunter_examples import etl
from shunter_examples.etl import source
from tests.harness import eventually

DAY = date(2024, 2, 29)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUNTER_HOME", str(tmp_path))
    return tmp_path


def revenue_at_the_source(day):
    hours = (datetime(day.year, day.month, day.day, hour, tzinfo=UTC) for hour in range(24))
    return sum(cents for hour in hours for *_, cents in source.sales_in(hour)) / 100


def rows_of(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_a_report_follows_its_sync_and_preempts_the_analysis(installation, home):
    worker = installation.worker("shunter_examples.etl", slots=1, env={"SHUNTER_HOME": home})

    def children_of(handle):
        handle.result("1m")
        query = "SELECT id FROM shunter_job WHERE parent_id = %s ORDER BY id"
        return [shunter.get(id) for (id,) in installation.sql(query, [handle.id])]

    sync, report = children_of(etl.close_day.submit(DAY))
    result = report.result("1m")
    assert sync.result()["hours"] == 24
    assert report.info()["deadline"]
    assert float(result["revenue"]) == revenue_at_the_source(DAY)
    total = sum(float(row["revenue"]) for row in rows_of(result["report"]))
    assert total == pytest.approx(revenue_at_the_source(DAY))

    sync, analysis = children_of(etl.close_month.submit(DAY, resamples=100))
    for row in rows_of(analysis.result("1m")):
        assert float(row["low"]) < float(row["mean"]) < float(row["high"])
    assert sync.result()["hours"] == 28 * 24

    endless = etl.monthly_analysis.submit(DAY, resamples=1_000_000)
    eventually(lambda: endless.state == "running")
    again = etl.daily_report.options(urgent=True).submit(DAY).result("1m")
    assert again["report"].read_bytes() == result["report"].read_bytes()
    assert endless.info()["attempts"][0]["outcome"] == "preempted"
    endless.cancel()
    endless.wait("1m")
    worker.stop()


def test_syncs_that_run_at_once_copy_each_sale_once(home):
    with ThreadPoolExecutor(4) as pool:
        copied = list(pool.map(etl.sync, [DAY] * 4, [DAY] * 4))
    assert sorted(each["hours"] for each in copied) == [0, 0, 0, 24]
    assert float(etl.daily_report(DAY)["revenue"]) == revenue_at_the_source(DAY)


def test_an_interrupted_analysis_goes_on_where_it_was(home, monkeypatch):
    etl.sync(DAY.replace(day=1), DAY)
    whole, bootstrap, calls = etl.monthly_analysis(DAY, 100).read_text(), etl._bootstrap, []

    def stumble(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise shunter.Retry
        return bootstrap(*arguments)

    monkeypatch.setattr(etl, "_bootstrap", stumble)
    with testing.sandbox():
        assert etl.monthly_analysis.submit(DAY, 100).result().read_text() == whole
    assert len(calls) == len(source.PRICES_IN_CENTS) + 1


def test_no_report_is_made_of_part_of_a_day(home):
    with pytest.raises(Fail, match="not synced"):
        etl.daily_report(DAY)
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    assert etl.sync(tomorrow + timedelta(days=1), tomorrow + timedelta(days=1))["hours"] == 0
    with pytest.raises(Fail, match="has not ended"):
        etl.daily_report(tomorrow)


def test_nothing_is_scheduled_until_the_calendar_is_loaded():
    script = """
from shunter.sdk.loading import load_modules
for module in ("shunter_examples", "shunter_examples.schedules"):
    print(sorted(name for name, each in load_modules([module]).items() if each.spec.schedules))
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert (before, after) == ("[]", "['etl.close_day', 'etl.close_month', 'etl.sync']")


def test_without_the_extra_the_package_still_has_the_etl_example():
    script = (
        "import sys; sys.modules['icu4py'] = sys.modules['tokenizers'] = None\n"
        "from shunter.sdk.loading import load_modules\n"
        "print(*sorted({name.partition('.')[0] for name in load_modules(['shunter_examples'])}))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "etl examples\n"
