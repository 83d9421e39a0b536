import gzip

import pytest

from shunter.errors import InvalidInput
from shunter_scheduler.simulation import TraceJob, read_trace

CLEAN = "id,submit,runtime,priority,memory,urgent\na,0,1.5,9,2GiB,yes\nb,4,2,,,\n"
JOBS = [TraceJob("a", 0, 1.5, priority=9, memory=2**31, urgent=True), TraceJob("b", 4, 2)]
SWF = "1 10 99 300 4 -1 -1 4 600 -1 -1 7 -1 -1 -1 -1 -1 -1\n"


def read(tmp_path, content, name="trace.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_trace(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Jobs of May\n\n" + CLEAN.replace("\n", "\n,,,\n").replace("id,submit", "ID, Submit "),
    ],
)
def test_csv_is_read_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == JOBS


def test_a_gzipped_log_is_read_without_the_jobs_that_never_ran(tmp_path):
    cancelled = SWF.replace("1 10 99 300", "2 10 99 -1")
    (job,) = read(tmp_path, gzip.compress(f"; A log\n{SWF}{cancelled}".encode()), "log.swf.gz")
    assert job == TraceJob("1", 10, 300, type="u7-600", user="u7", estimate=600, cpus=4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "c,soon,1\n", "line 4: submit 'soon' is not a number"),
        (CLEAN + "\nc,1,-1\n", "line 5: runtime '-1' is not a number from 0"),
        (CLEAN + "c,1,nan\n", "line 4: runtime 'nan' is not a number"),
        (CLEAN + "c,1\n", "line 4: runtime is empty"),
        (CLEAN + "c,1,1,11\n", "line 4: priority '11' is not a whole number from 1 to 10"),
        (CLEAN + "c,1,1,1,1,1,1\n", "line 4: it has 7 values"),
        (CLEAN + "a,1,1\n", "line 4: id 'a' is also on line 2"),
        ("id;submit;runtime\n1;0;1,500\n", "line 2: runtime '1,500' could be 1500 or 1.500"),
        ("id,submit\n1,2\n", "line 1: the header has no column 'runtime'"),
        ("id,submit,runtime,prority\n", "line 1: .*Did you mean 'priority'"),
        ("id,submit,runtime\n", "holds no jobs"),
        ("a,b,c\n", "line 1: this is neither"),
        (SWF + "2 10 99\n", "line 2: it has 3 fields"),
        pytest.param(CLEAN + "x" * 200_000, "line 4: it is longer than", id="long line"),
        (b"\xff\xfe\x00", "not UTF-8"),
    ],
)
def test_a_malformed_trace_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, content)


def test_a_truncated_archive_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="cannot be read"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-9], "trace.csv.gz")
