import pytest

from shunter_jobs.maintenance.sampling import add_up_files
from shunter_jobs.models import StoredFile
from shunter_jobs.queries.disk_usage import Storage, measure

pytestmark = pytest.mark.django_db


def test_the_suggested_period_shrinks_as_growth_rises():
    suggested = [Storage(0, 2**power, None).suggested_days for power in (20, 29, 31, 40)]
    assert suggested == [365, 30, 7, 1]


def test_files_count_as_stored(db):
    StoredFile.objects.create(id="a", name="a", location="a", size=30 * 2**30)
    add_up_files()
    assert measure().needs_period
    assert "its files 30" in measure().summary
