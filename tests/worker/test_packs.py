"""Each member of a pack keeps its own outcome, output and time limit."""

from shunter.protocol.states import Outcome
from shunter.protocol.wire import Stop
from tests.harness import eventually
from tests.worker.fake_dispatcher import result


def run_all(dispatcher, job_type, *arguments):
    """Like the dispatcher, offer again what goes back: a busy machine can cut any pack short."""
    ends = []
    while len(ends) < len(arguments):
        ends += dispatcher.report(dispatcher.offer(job_type, *arguments[len(ends) :])).ends
    return ends


def pack_around(dispatcher, folder, what="hold", **options):
    """A pack of three whose second member has started. A busy machine may take several tries."""
    members = [{"what": "print", "text": "first"}, {"what": what, "folder": str(folder)}, {}]
    while True:
        grant = dispatcher.offer("act", *members, **options)
        eventually(
            lambda id=grant.id: (folder / "job.started").exists() or dispatcher.has_ended(id)
        )
        if not dispatcher.has_ended(grant.id) or len(dispatcher.report(grant).ends) > 1:
            return grant


def outcomes(report):
    return [end.outcome for end in report.ends]


def test_members_succeed_and_fail_singly(dispatcher):
    ends = run_all(
        dispatcher, "act", *[{}, {"what": "raise"}, {"what": "fail"}, {"what": "retry"}] * 50
    )
    assert [end.outcome for end in ends] == ["succeeded", "failed", "aborted", "retry"] * 50
    assert all(end.offset > 0 and end.seconds > 0 and end.cpu_seconds > 0 for end in ends)


def test_output_goes_to_the_member_that_wrote_it(dispatcher):
    written = {
        "print": "{}",
        "": "",
        "c": "{}",
        "log": "INFO shop: {}\n",
        "subprocess": "{}\n",
        "binary": "a\N{REPLACEMENT CHARACTER}b\N{REPLACEMENT CHARACTER}",
    }
    members = [{"what": what, "text": f"é{n}"} for n, what in enumerate([*written] * 20)]
    logs = [dispatcher.log(end.job) for end in run_all(dispatcher, "act", *members)]
    assert logs == [written[each["what"]].format(each["text"]) for each in members]


def test_a_member_that_replaces_stdout_moves_no_output(dispatcher):
    members = [{"what": what, "text": what} for what in ["rewrap", "print", "capture", "print"]]
    ends = run_all(dispatcher, "act", *members * 2)
    assert all(map(result, ends))
    assert [dispatcher.log(end.job) for end in ends] == ["rewrap", "print", "", "print"] * 2


def test_every_member_starts_in_the_workers_folder(dispatcher, tmp_path):
    members = [{"what": what, "folder": str(tmp_path)} for what in ["chdir", "getcwd"] * 3]
    assert str(tmp_path) not in map(result, run_all(dispatcher, "act", *members))


def test_an_alarm_does_not_outlast_its_job(dispatcher):
    assert [result(end) for end in run_all(dispatcher, "act", *[{"what": "alarm"}] * 3)] == [0] * 3


def test_a_long_member_lets_the_finished_report_and_the_unstarted_go(dispatcher, tmp_path):
    grant = pack_around(dispatcher, tmp_path)
    first, second, _ = (work.job for work in grant.work)
    early = dispatcher.report(grant, final=False)
    assert ([end.job for end in early.ends], early.running) == ([first], second)
    assert dispatcher.log(first) == "first"
    (tmp_path / "go").touch()
    assert [end.job for end in dispatcher.report(grant).ends] == [first, second]


def test_a_crash_keeps_the_results_before_it(dispatcher, tmp_path):
    grant = pack_around(dispatcher, tmp_path, "kill")
    assert outcomes(dispatcher.report(grant)) == ["succeeded", "crashed"]


def test_a_timeout_hits_only_its_member(dispatcher, tmp_path):
    grant = pack_around(dispatcher, tmp_path, timeout=1)
    assert outcomes(dispatcher.report(grant)) == ["succeeded", "timed_out"]


def test_cancelling_one_member_stops_only_that_one(dispatcher, tmp_path):
    grant = pack_around(dispatcher, tmp_path)
    dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED, grant.work[1].job)])
    assert outcomes(dispatcher.report(grant)) == ["succeeded", "cancelled"]


def test_cancelling_a_finished_member_stops_no_other(dispatcher, tmp_path):
    grant = pack_around(dispatcher, tmp_path)
    dispatcher.reply(stops=[Stop(grant.id, Outcome.CANCELLED, grant.work[0].job)])
    dispatcher.run("echo")  # its grant comes after the stop
    (tmp_path / "go").touch()
    assert outcomes(dispatcher.report(grant)) == ["succeeded", "succeeded"]


def test_a_pack_ends_early_when_its_results_are_large(dispatcher):
    report = dispatcher.report(
        dispatcher.offer("act", *[{"what": "large", "text": "1000000"}] * 20)
    )
    assert 1 <= len(report.ends) <= 5


def test_arguments_for_other_code_are_a_schema_mismatch(dispatcher):
    grant = dispatcher.offer("echo", {"colour": "red"})
    report = dispatcher.report(grant)
    assert (report.ends, report.schema_mismatch) == ([], [grant.work[0].job])
