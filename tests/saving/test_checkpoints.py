from pathlib import Path

import pytest

from tests.saving.conftest import MODULE, PATIENCE
from tests.workloads import saving
from tests.workloads.saving import marks

BOTH = pytest.mark.parametrize("kind", [saving.count, saving.count_in_company])


def stored(site, handle):
    return site.sql("SELECT value FROM shunter_checkpoint WHERE job_id = %s", [handle.id])


@BOTH
@pytest.mark.parametrize(
    ("how", "options"),
    [("die", {}), ("raise", {"retries": 1}), ("hold", {"retries": 1, "timeout": 2})],
    ids=["killed", "failed", "timed out"],
)
def test_the_next_attempt_gets_the_very_last_one(site, folder, kind, how, options):
    handle = kind.options(**options).submit(folder, 3000, 2000, how)
    assert handle.result(PATIENCE) == 3000
    assert marks(folder) == ["from-None", "there", "from-2000"]
    assert stored(site, handle) == []


@pytest.mark.parametrize(("flags", "start"), [((), "from-5"), (["--start-over"], "from-None")])
def test_a_retry_goes_on_or_starts_over(site, folder, flags, start, eventually):
    handle = saving.count.submit(folder, 9, 5)
    eventually(lambda: "there" in marks(folder))
    handle.cancel()
    assert handle.wait(PATIENCE) == "cancelled"
    assert site.cli("retry", handle.id, *flags).returncode == 0
    assert handle.result(PATIENCE) == 9
    assert marks(folder)[-1] == start


@BOTH
def test_it_is_stored_while_the_job_runs_and_survives_a_deploy(
    installation, folder, group, kind, eventually
):
    old = installation.worker(MODULE, group=group, grace=0)
    handle = kind.options(group=group).submit(folder, 9, 5)
    eventually(lambda: stored(installation, handle) == [("5",)])
    old.stop()
    new = installation.worker(MODULE, group=group)
    assert handle.result(PATIENCE) == 9
    assert marks(folder)[-1] == "from-5"
    new.stop()


def test_it_survives_a_stop_for_memory(installation, folder, group, eventually):
    small = installation.worker(MODULE, group=group, slots=2, cpus=8, memory="200MiB")
    kinds = saving.count, saving.count_in_company
    handles = [
        each.options(group=group, memory="50MiB").submit(folder, 9, 5, "hog") for each in kinds
    ]
    eventually(lambda: marks(folder).count("there") == 2)
    large = installation.worker(MODULE, group=group, memory="1GiB")
    Path(folder, "go").touch()
    for handle in handles:
        assert handle.result(PATIENCE) == 9
        assert "short of memory" in handle.info()["attempts"][0]["error"]
    assert marks(folder).count("from-6") == 2
    small.stop()
    large.stop()


def test_one_that_comes_after_its_attempt_hinders_none_of_the_next(site, folder, eventually):
    handle = saving.outlived.submit(folder)
    eventually(lambda: stored(site, handle) == [("2",)])
    handle.cancel()


def test_preemptions_that_lose_nothing_are_not_counted(site, folder, eventually):
    handle = saving.inch.options(preemptible=True, priority=1).submit(folder)
    for attempt in range(1, 6):
        eventually(lambda: len(marks(folder)) == attempt)  # noqa: B023
        assert saving.double.options(urgent=True).submit(1).result(PATIENCE) == 2
    Path(folder, "go").touch()
    handle.result(PATIENCE)
    assert [each["outcome"] for each in handle.info()["attempts"]].count("preempted") >= 5


def test_the_files_of_replaced_checkpoints_are_freed(site, folder):
    def files():
        due = "SELECT review_at <= now(), EXISTS (SELECT FROM shunter_fileuse WHERE file_id = f.id)"
        return site.sql(f"{due} FROM shunter_storedfile f WHERE name = 'model.txt' ORDER BY 1")

    handle = saving.train.submit(folder)
    assert handle.wait(PATIENCE) == "failed"
    assert [each for each in files() if each != (True, False)] == [(False, True)]
    site.cli("retry", handle.id)
    assert handle.result(PATIENCE) == f"{folder} 2"
    assert set(files()) <= {(True, False)}


def test_an_attempts_end_brings_back_none_whose_files_were_freed(site, folder):
    assert saving.die_amid_a_checkpoint.submit(folder).result(PATIENCE) == "latest"
