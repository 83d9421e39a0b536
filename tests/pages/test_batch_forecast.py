"""Batches as the dispatcher leaves them after 100 seconds, beside a forecast that is far out."""

from datetime import timedelta
from unittest.mock import patch

import pytest
from django.utils import timezone

from shunter_jobs.models import Batch, Job
from shunter_jobs.queries import records
from shunter_jobs.queries.batch_forecast import expected_finish
from shunter_jobs.store import sql
from tests.pages import rows

pytestmark = pytest.mark.django_db


def seconds_left(starts, waiting, done={}, left={}):  # noqa: B006
    now = timezone.now()
    began, second = now - timedelta(seconds=100), timedelta(seconds=1)
    batch = Batch.objects.create(total=len(starts) + waiting)
    common = {"type": "nap", "args": {}, "batch": batch, "ready_at": began}
    times = [(began + at * second, began + (at + 0.1) * second) for at in starts]
    Job.objects.bulk_create(
        [Job(state="succeeded", started_at=a, finished_at=b, **common, **done) for a, b in times]
        + [Job(state="queued", **common, **left) for _ in range(waiting)]
    )
    rows.lead(seconds={"nap": 0.001}, online={"default": None})
    with patch.object(sql, "now", lambda: now):  # Writing the rows may have taken seconds.
        finish = expected_finish(batch, records.batch_records([batch])[0]["counts"])
    return finish and (finish - now).total_seconds()


@pytest.mark.parametrize("count", [20, 200])
def test_the_rest_goes_at_the_pace_so_far(count):
    starts = [100 * n / count for n in range(count)]
    assert seconds_left(starts, 9 * count) == pytest.approx(900, rel=0.15)


def test_a_change_of_pace_is_followed():
    starts = [n / 2 for n in range(100)] + [50 + 5 * n for n in range(10)]
    assert seconds_left(starts, 20) == pytest.approx(100, rel=0.15)


def test_long_jobs_that_are_left_count_for_more():
    short, long = ({"other_options": {"estimate": seconds}} for seconds in (1.0, 5.0))
    assert seconds_left(range(100), 20, short, long) == pytest.approx(100, rel=0.15)


def test_the_first_burst_under_a_rate_is_not_its_pace():
    rate = {"other_options": {"limit_key": "shop", "rate": {"starts": 10, "seconds": 3_600}}}
    assert seconds_left([99] * 10, 30, rate, rate) == pytest.approx(3 * 3_600, rel=0.01)


def test_jobs_that_cannot_start_leave_no_forecast():
    assert seconds_left(range(100), 5, left={"group": "offline"}) is None


def test_jobs_that_are_set_to_start_later_are_waited_for():
    later = {"start_at": timezone.now() + timedelta(hours=1)}
    assert seconds_left(range(100), 5, left=later) == pytest.approx(3_600, rel=0.1)
