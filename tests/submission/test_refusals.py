"""A batch that is too large is refused before any of it is written."""

import pytest
from django.db import connection
from msgspec import Raw

from shunter import InvalidInput, limits
from shunter.errors import Forbidden
from shunter.protocol.spec import Options, Submission, TypeSpec
from shunter_jobs.models import Config
from shunter_jobs.services import job_types
from shunter_jobs.services.submission import submit_many

pytestmark = pytest.mark.django_db


@pytest.fixture
def user(django_user_model):
    Config(pk=1, waiting_quota=3).save()
    job_types.register([TypeSpec(name="step", schema={}, public=True)])
    return django_user_model.objects.create(username="ann")


def batch_of(count, **options):
    return Submission(type="step", arguments=[Raw(b"{}")] * count, options=Options(**options))


def rows_written():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_get_xact_tuples_inserted('shunter_job'::regclass)")
        return cursor.fetchone()


@pytest.mark.parametrize(
    ("count", "error"), [(4, Forbidden), (limits.BATCH_JOBS + 1, InvalidInput)]
)
def test_a_batch_over_the_quota_or_the_limit_leaves_no_dead_row(user, count, error):
    before = rows_written()
    with pytest.raises(error):
        submit_many(batch_of(count), user)
    assert rows_written() == before


def test_a_repeated_batch_needs_no_room(user):
    first, again = (submit_many(batch_of(3, idempotency_key="k"), user) for _ in range(2))
    assert first == again
