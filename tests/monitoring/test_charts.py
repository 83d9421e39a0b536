import pytest

from shunter_jobs.web.dashboard import charts
from tests.monitoring.past import ago

pytestmark = pytest.mark.django_db


def test_a_chart_leaves_gaps_and_ends_on_a_round_number():
    times = [ago(minutes=n) for n in (4, 3, 2, 1, 0)]
    chart = charts.over_time(times, charts.SECONDS, {("Mean", "blue"): [0, 60, None, 170, None]})
    assert [label for _, label in chart.rows] == ["0s", "1m", "2m", "3m"]
    assert chart.series[0].path == "M0.00 100.00h0L25.00 66.67M75.00 5.56h0"
