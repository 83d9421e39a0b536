import pytest

from shunter_jobs.maintenance.sampling import add_up_files
from shunter_jobs.models import StoredFile
from shunter_jobs.queries import disk_usage
from shunter_jobs.queries.disk_usage import Storage, measure

pytestmark = pytest.mark.django_db


def test_the_suggested_period_shrinks_as_growth_rises():
    suggested = [Storage(0, 2**power, None).suggested_days for power in (20, 29, 31, 40)]
    assert suggested == [365, 30, 7, 1]


def test_a_few_files_count_at_once_and_many_when_they_are_added_up(monkeypatch):
    for name in "ab":
        StoredFile.objects.create(id=name, name=name, location=name, size=15 * 2**30)
    assert measure().needs_period
    assert "its files 30" in measure().summary
    monkeypatch.setattr(disk_usage, "FILES_ADDED_UP", 1)
    assert "its files 15" in measure().summary
    add_up_files()
    assert "its files 30" in measure().summary
