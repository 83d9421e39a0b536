"""`shunter run`, in a process of its own as a developer starts it."""

from shunter import File
from shunter.client.backend import using
from tests.workloads.everyday import add, add_later, fan_out, invert, share


def test_pdb_reaches_the_failing_line_with_the_jobs_files_and_parents(everyday):
    with using(everyday.client):
        parents = [add.submit(1), add.submit_many([{"a": -3}])]
        handle = share.options(after=parents).submit(File.new("total.txt", "120"))
        assert handle.wait(30) == "failed"
    typed = "p parts, total.read_text(), current.id\nquit\n"
    debugged = everyday.cli("run", handle.id, "--pdb", input=typed)
    assert debugged.returncode == 1, debugged.stderr
    assert "-> return int(total.read_text()) / parts" in debugged.stdout
    assert f"(0, '120', {handle.id})" in debugged.stdout
    assert "ZeroDivisionError" in debugged.stderr
    assert len(handle.info()["attempts"]) == 1


def test_it_prints_the_result_or_the_traceback_and_stores_nothing(everyday, group):
    with using(everyday.client):
        parent, failing = (each.options(group=group).submit(0) for each in (fan_out, invert))
    ran = everyday.cli("run", parent.id)
    assert (ran.returncode, ran.stdout) == (0, "fanning out\nnull\n"), ran.stderr
    assert "not stored: 1" in ran.stderr
    assert (parent.state, parent.children()) == ("queued", [])

    failed = everyday.cli("run", failing.id)
    assert (failed.returncode, "1 / number" in failed.stderr) == (1, True)
    elsewhere = everyday.cli("run", failing.id, "tests.workloads.reporting")
    assert (elsewhere.returncode, len(elsewhere.stderr.splitlines())) == (2, 1)


def test_a_durable_job_runs_through_its_waits(everyday, group):
    with using(everyday.client):
        handle = add_later.options(group=group).submit(-5)
    ran = everyday.cli("run", handle.id)
    assert (ran.returncode, ran.stdout) == (0, "4\n"), ran.stderr
