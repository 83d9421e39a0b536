import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from shunter_jobs.maintenance import sampling
from shunter_jobs.models import JobType, Token
from shunter_jobs.store import rollup
from shunter_jobs.web.dashboard.overview import WINDOWS
from shunter_scheduler.estimates import Declared, Estimator, Sample
from shunter_scheduler.forecast.snapshot import Forecast, Queue
from tests.monitoring import past
from tests.monitoring.past import MARKUP, ago

pytestmark = pytest.mark.django_db


def fill(number):
    name = f"{MARKUP}{number}"
    past.worker(f"w{number}", used=2, name=name)
    past.ended(ago(minutes=number), count=10, type=name, deadline=ago(hours=1))
    past.ended(state="failed", type=name, error=f"ValueError: {MARKUP}")
    past.running(ago(minutes=number), 10)
    past.forecast(
        Queue("general", None, 5, ago(minutes=2).timestamp(), 50.0),
        Queue("dedicated", "gpu", 2, ago(minutes=1).timestamp(), 600.0),
        Queue("urgent", "gpu", 1, ago(minutes=1).timestamp(), 30.0),
    )
    rollup.roll_up()
    sampling.sample_load()


@pytest.mark.parametrize("window", WINDOWS)
def test_the_dashboard_shows_what_is_stored_as_text(admin_client, window):
    assert "No job has ended" in admin_client.get("/dashboard/", {"window": window}).text
    fill(1)
    page = admin_client.get("/dashboard/", {"window": window})
    assert (page.context["whole"].jobs, page.context["waiting"]) == (11, 8)
    assert all(chart for _, chart, _ in page.context["charts"])
    assert MARKUP not in page.text
    assert "ValueError: &lt;script&gt;" in page.text


def test_the_dashboard_makes_a_fixed_number_of_queries_and_writes_nothing(admin_client):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            admin_client.get("/dashboard/")
        return [query["sql"].split()[0] for query in captured]

    fill(1)
    few = queries()
    for number in range(2, 8):
        fill(number)
    assert queries() == few == ["SELECT"] * len(few)


def test_metrics_give_staff_the_backlog_of_each_group(client, admin_user, django_user_model):
    def get(user):
        return client.get("/metrics", headers={"Authorization": f"Bearer {Token.issue(user, 'x')}"})

    fill(1)
    assert client.get("/metrics").status_code == 401
    assert get(django_user_model.objects.create(username="ann")).status_code == 403
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(admin_user).text)
        for sample in family.samples
    }
    backlog = [values["shunter_backlog_seconds", group] for group in ("gpu", "*", "default")]
    assert backlog == [630, 50, 0]
    assert values["shunter_jobs_total", "failed"] == values["shunter_alerts", "failure"] == 1
    assert (values["shunter_cpus_used", "default"], values[("shunter_up",)]) == (2, 0)


def test_the_workers_needed_are_on_the_dashboard_in_metrics_and_in_the_api(
    admin_client, admin_user
):
    past.worker("w")
    forecast = Forecast(at=ago(minutes=1).timestamp(), workers_needed={"gpu": 7})
    past.save(forecast)
    headers = {"Authorization": f"Bearer {Token.issue(admin_user, 'x')}"}
    assert '<td>gpu</td><td class="num">7</td>' in admin_client.get("/dashboard/").text
    metrics = admin_client.get("/metrics", headers=headers).text
    assert 'shunter_workers_needed{group="gpu"} 7.0' in metrics
    answer = admin_client.get("/api/v1/workers/needed", headers=headers).json()
    assert answer == {"*": 0, "default": 0, "gpu": 7}


def test_a_types_first_run_is_not_held_against_its_estimates(admin_client):
    past.job_type()
    estimator = Estimator()
    shown = []
    for seconds in (1, *[0.003] * 7):
        estimator.observe("report", Sample(0, seconds, None, None, Declared(), True))
        JobType.objects.update(learned=estimator.changed().get("report"))
        shown += re.findall(r"off by (\d+)%", admin_client.get("/dashboard/").text)
    assert 0 < len(shown) < 7
    assert max(map(int, shown)) < 100


def test_each_job_of_a_shared_process_counts_as_running(admin_client):
    past.worker()
    past.running(ago(minutes=1), 10)
    past.waiting("running", count=2)
    assert "3 running" in admin_client.get("/dashboard/").text
