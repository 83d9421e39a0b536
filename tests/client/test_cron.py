from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim

from shunter import InvalidInput
from shunter.protocol.cron import check_cron

MONDAY = datetime(2027, 1, 4, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "runs"),
    [
        ("0 6 * * SAT-SUN", "01-09 06, 01-10 06, 01-16 06"),
        ("0 6 * * saturday-Monday", "01-09 06, 01-10 06, 01-11 06"),
        ("0 6 * * 6-0,WED", "01-06 06, 01-09 06, 01-10 06"),
        ("0 6 * * FRI-TUE/2", "01-05 06, 01-08 06, 01-10 06"),
        ("0 23-1 * * *", "01-04 23, 01-05 00, 01-05 01"),
        ("0 0 1 DEC-February *", "02-01 00, 12-01 00, 01-01 00"),
        ("0 0 6 * * SAT-SUN", "01-09 06, 01-10 06, 01-16 06"),
        ("*/60 * * * *", "01-04 13, 01-04 14, 01-04 15"),
        (" @Daily ", "01-05 00, 01-06 00, 01-07 00"),
        ("@hourly", "01-04 13, 01-04 14, 01-04 15"),
        ("@weekly", "01-10 00, 01-17 00, 01-24 00"),
        ("@monthly", "02-01 00, 03-01 00, 04-01 00"),
    ],
)
def test_the_usual_spellings_run_when_they_say(cron, runs):
    found = islice(CronSim(check_cron(cron), MONDAY), 3)
    assert ", ".join(f"{run:%m-%d %H}" for run in found) == runs


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("*/90 * * * *", "every hour.*two schedules"),
        ("5,0-59/120 * * * *", "every hour"),
        ("0 */36 * * *", "every day"),
        ("0 0 */45 * *", "every month"),
        ("0 0 1 */18 *", "every year"),
        ("0 0 * * */14", "every week"),
        ("*/90 * * * * *", "every minute"),
        ("*/0 * * * *", "not a cron expression"),
        ("*/x * * * *", "not a cron expression"),
        ("@reboot", "not a cron expression"),
        (None, "not a cron expression"),
    ],
)
def test_what_would_run_at_other_times_is_refused(cron, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_cron(cron)
