import pytest

from shunter_jobs.models import Batch, Config
from tests.monitoring import past
from tests.monitoring.past import ago

pytestmark = pytest.mark.django_db


def test_the_configuration_takes_only_what_the_scheduler_can_use(save, settings, audited):
    def errors(**changes):
        fields = {"policy": "edf", "w1": 1, "w2": 1, "w3": 1, "waiting_quota": 200_000}
        return set(save("config/1/change", **fields | changes))

    bad = {"policy": "custom", "w1": -1, "w2": "nan", "w3": "inf", "retention_days": -1}
    assert errors(**bad) == bad.keys()
    assert errors(retention_days=30, confirm_deletion="30.0") == set()
    assert (Config.current().policy, Config.current().retention_days) == ("edf", 30)
    assert "olga changed the retention days from none to 30.0" in audited()
    settings.SHUNTER_WEIGHT_FUNCTION = "shop.weigh"
    assert errors(policy="custom") == {"policy"}
    settings.SHUNTER_WEIGHT_FUNCTION = "builtins.id"
    assert errors(policy="custom") == set()


def test_a_shorter_retention_says_how_many_jobs_will_go_and_asks(save):
    def errors(days, **confirmation):
        fields = {"policy": "edf", "w1": 1, "w2": 1, "w3": 1, "waiting_quota": 1}
        return str(save("config/1/change", **fields, retention_days=days, **confirmation) or "")

    past.ended(ago(days=10), count=3)
    past.ended(ago(days=10), batch=Batch.objects.create())  # stays with its unfinished batch
    past.ended(ago(hours=1))
    assert "deletes 3 finished jobs" in errors(5)
    assert "deletes 4 finished jobs" in errors(0, confirm_deletion="5.0")
    assert Config.current().retention_days is None
    assert not errors(5, confirm_deletion="5.0")
    assert not errors(50)
    assert "deletes 0 finished jobs" in errors(49)
    assert not errors("")
    assert "36500" in errors(1e300)
