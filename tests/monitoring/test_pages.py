import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from shunter_jobs.models import Token
from shunter_jobs.monitoring import charts, load, rollup
from shunter_jobs.monitoring.dashboard import WINDOWS
from shunter_scheduler.outlook import Queue
from tests.monitoring import past
from tests.monitoring.past import MARKUP, ago

pytestmark = pytest.mark.django_db


def fill(number):
    name = f"{MARKUP}{number}"
    past.worker(f"w{number}", used=2, name=name)
    past.ended(ago(minutes=number), count=10, type=name, deadline=ago(hours=1))
    past.ended(state="failed", type=name, error=f"ValueError: {MARKUP}")
    past.running(ago(minutes=number), 10)
    past.outlook(
        Queue("general", None, 5, ago(minutes=2).timestamp(), 50.0),
        Queue("dedicated", "gpu", 2, ago(minutes=1).timestamp(), 600.0),
        Queue("urgent", "gpu", 1, ago(minutes=1).timestamp(), 30.0),
    )
    rollup.roll_up()
    load.sample()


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


def test_a_chart_leaves_gaps_and_ends_on_a_round_number():
    times = [ago(minutes=n) for n in (4, 3, 2, 1, 0)]
    chart = charts.over_time(times, charts.SECONDS, {("Mean", "blue"): [0, 60, None, 170, None]})
    assert [label for _, label in chart.rows] == ["0s", "1m", "2m", "3m"]
    assert chart.series[0].path == "M0.00 100.00h0L25.00 66.67M75.00 5.56h0"


def test_what_if_compares_policies_and_fleets(admin_client):
    def ask(**fields):
        fields = {"hours": 1, "policies": ["fifo"], **fields}
        return admin_client.post("/dashboard/what-if/", fields)

    assert "nothing to replay" in ask().text
    past.worker(cpus=1)
    past.ended(seconds=60, count=3, other_options={"cpus": 1.0})
    assert ask(workers="count=2,cpus=1").context["rows"]["Mean wait"] == ["1m", "0s"]
    assert "does not describe workers" in ask(workers="two big ones").text
    assert "at most 100 workers" in ask(workers="count=5000,cpus=1").text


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


def test_health_fails_while_work_cannot_flow(client):
    assert client.get("/healthz").json()["failing"] == "dispatcher"
    assert client.get("/healthz?live").status_code == 200
    past.leader(hears_broker=False)
    answer = client.get("/healthz")
    assert (answer.status_code, answer.json()["failing"]) == (503, "broker")
    assert "secret-host" not in answer.text
    past.leader()
    assert client.get("/healthz").status_code == 200


def test_flower_is_for_staff_and_only_for_reading(client, admin_client, django_user_model):
    assert client.get("/flower/").status_code == 302
    assert client.post("/flower/tasks/datatable").status_code == 302
    client.force_login(django_user_model.objects.create(username="ann"))
    assert client.get("/flower/").status_code == 403
    assert admin_client.post("/flower/api/task/revoke/1").status_code == 403
    assert "Flower is not set up" in admin_client.get("/flower/").text
