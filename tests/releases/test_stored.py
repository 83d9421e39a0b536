"""Today's code opens what each release has stored. `store.py` says how that is made."""

import json
import shutil
from urllib.parse import urlsplit

import msgspec
import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import models

from benchmarks.visitor import Visitor
from shunter.protocol.retry_policy import RetryCounters
from shunter.protocol.spec import Options, TypeSpec
from shunter.protocol.wire import Resources, Status
from shunter_jobs.models.fields import JsonText
from shunter_jobs.store.totals import Totals
from shunter_scheduler.estimates.learned import LEAST_JUDGED, Learned
from shunter_scheduler.forecast.snapshot import Forecast
from shunter_scheduler.model import Limit
from tests.releases.asking import ask, celery_results, start_worker
from tests.releases.store import STORED

# What each column of JSON is read as. These readers pass over a name that they do not know, so a
# renamed field would lose its value in silence.
FORMATS = {
    "Grant.progress_by_job": dict[str, tuple[float | None, str]],
    "Grant.resources": dict[str, int],
    "Job.other_options": Options,
    "Job.retry_counters": RetryCounters,
    "Job.trace": dict[str, str],
    "JobType.description": TypeSpec,
    "JobType.learned": Learned,
    "Ledger.totals": Totals,
    "Ledger.withdrawn": Totals,
    "Period.totals": Totals,
    "RateStart.limit": Limit,
    "Schedule.options": Options,
    "Snapshot.forecast": Forecast,
    "TypeVersion.description": TypeSpec,
    "Worker.last_status": Status,
    "Worker.resources": Resources,
    "Worker.types": dict[str, str],
}
SEEN_IN_ANSWERS = {
    *("CeleryNote.meta", "Job.args", "Job.result", "Schedule.args"),
    *("Checkpoint.value", "Event.value", "Step.value"),
    *("ChildSlice.data", "RowChunk.columns", "RowChunk.rows"),
}
COLUMNS = {
    f"{model.__name__}.{field.name}": (model._meta.db_table, field.column)
    for model in apps.get_app_config("shunter").get_models()
    for field in model._meta.local_fields
    if isinstance(field, JsonText | models.BinaryField | models.JSONField)
}


def as_much_as(stored, found):
    """`found`, without the names that a later version has added to `stored`."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return {name: as_much_as(stored[name], found[name]) for name in stored if name in found}
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return list(map(as_much_as, stored, found))
    return found


def as_changed(record):
    """A stored answer, with the changes to it that the changelog gives."""
    if "median_error" in record and len(record["recent"]) < LEAST_JUDGED:
        return record | {"median_error": None}
    return record


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_bytes(), object_hook=as_changed)


@pytest.fixture
def site(fresh_installation, release, expected):
    site = fresh_installation
    site.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    site.sql((release / "database.sql").read_text(encoding="utf-8"))
    shutil.copytree(release / "home", site.home, dirs_exist_ok=True)
    site.token, site.password = expected["tokens"]["operator"], expected["password"]
    return site


def migrate(site):
    migration = site.cli("manage", "migrate")
    assert migration.returncode == 0, migration.stderr


def test_it_gives_the_same_answers(site, expected):
    migrate(site)
    site.web()
    for request in expected["api"]:
        found = ask(site, expected["tokens"][request["user"]], request["path"], request["body"])
        assert as_much_as(request["answer"], found) == request["answer"], request["path"]
    assert celery_results(site, expected["celery"]) == expected["celery"]

    operator = Visitor(site, "operator", staff=True)
    for path, words in expected["pages"].items():
        page = operator.get(path)
        assert [word for word in words if word not in page] == [], path
    for job in site.client.pages("jobs"):
        assert job["type"] in operator.get(f"/jobs/{job['id']}/")


@pytest.mark.slow
def test_it_migrates_to_todays_tables_and_formats(site):
    def layout():
        return site.sql(
            """
            SELECT table_name, column_name, udt_name || is_nullable FROM information_schema.columns
            WHERE table_name LIKE 'shunter%'
            UNION SELECT tablename, indexname, '' FROM pg_indexes WHERE tablename LIKE 'shunter%'
            ORDER BY 1, 2
            """
        )

    migrate(site)
    for name, kind in FORMATS.items():
        table, column = COLUMNS[name]
        for (text,) in site.sql(f'SELECT "{column}" FROM {table} WHERE "{column}" IS NOT NULL'):
            text = json.dumps(text) if isinstance(text, dict) else text  # from a jsonb column
            stored = json.loads(text)
            kept = json.loads(msgspec.json.encode(msgspec.json.decode(text, type=kind)))
            assert as_much_as(stored, kept) == stored, f"{name} has changed with no migration."

    upgraded = layout()
    site.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    migrate(site)
    assert upgraded == layout(), "A released migration was edited. Add a new one instead."


@pytest.mark.slow
def test_up_takes_over_its_folder_and_its_waiting_jobs_run(site, expected):
    env = {"SHUNTER_SECRET_KEY": None, "SHUNTER_LOST_AFTER": "4"}
    up = site.start("up", "--no-worker", "--port", urlsplit(site.url).port, env=env)
    up.wait_for(lambda: "Shunter is up" in up.log, timeout=120)
    assert f"SHUNTER_TOKEN={site.token}" in site.cli("env", env={"SHUNTER_TOKEN": None}).stdout
    start_worker(site)
    for id, result in expected["results_to_come"].items():
        job = site.client.wait(int(id), 60)
        assert (job["state"], as_much_as(result, job["result"])) == ("succeeded", result)
    assert "Traceback" not in up.log


def test_every_column_of_json_is_checked():
    assert COLUMNS.keys() == FORMATS.keys() | SEEN_IN_ANSWERS


@pytest.mark.django_db
def test_the_migrations_agree_with_the_models():
    call_command("makemigrations", "shunter", "--check", "--dry-run")
