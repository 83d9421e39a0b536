"""A file that is mended, and an export that comes back."""

import json

import pytest

from shunter import job
from shunter_jobs.models import Job
from shunter_jobs.services import job_types
from shunter_jobs.services.uploads.export import export
from tests.uploads.batches import content_of, finish, ids, jobs, table

FILE = "sku,count\na,1\nb,many\na,1\nc,some\n"


def skus(batch):
    return "".join(args["sku"] for _, args, _ in jobs(batch))


def test_a_file_that_is_mended_in_steps_runs_each_row_once(accept):
    first = accept(FILE, skip_bad=True)
    second = accept(FILE.replace("many", "2"), skip_bad=True)
    mended = FILE.replace("many", "2").replace("some", "3") + "a,1\n"
    third = accept(mended)
    assert [(skus(each), each.skipped, each.left_out) for each in (first, second, third)] == [
        ("aa", 2, 0),
        ("b", 1, 2),
        ("ca", 0, 3),
    ]
    expected = [ids(first)[0], *ids(second), ids(first)[1], *ids(third)]
    assert [int(row[2]) for row in table(third)[1:]] == expected
    assert skus(accept(mended, again="all")) == "abaca"


def test_a_mended_export_runs_its_skipped_changed_and_failed_rows(accept):
    first = accept("sku,count\na,1\nb,many\nc,3\nd,4\n", skip_bad=True)
    finish(ids(first)[0])
    finish(ids(first)[1], state="failed")
    mended = content_of(export(first, "csv")).replace(b"b,many", b"b,2").replace(b"d,4", b"d,5")
    assert skus(accept(mended)) == "bcd"


def test_files_that_merely_share_rows_both_run_whole(accept):
    accept("sku\na\nb\n")
    assert skus(accept("sku\na\nc\n")) == "ac"


def test_a_file_without_its_bad_rows_adds_nothing(accept):
    first = accept("sku,count\na,1\nb,2\nc,many\n", skip_bad=True)
    assert accept("sku,count\nb,2\n") == first
    assert Job.objects.count() == 2


def test_rows_of_the_wrong_length_are_exported_whole_and_stay_refused(accept, read):
    batch = accept("sku,name\na,b\nc,Smith, J,x\nd\n", skip_bad=True)
    assert [row[:4] for row in table(batch)] == [
        ["sku", "name", "job.extra.1", "job.extra.2"],
        ["a", "b", "", ""],
        ["c", "Smith", " J", "x"],
        ["d", "", "", ""],
    ]
    long, short = read(content_of(export(batch, "csv"))).problems
    assert (long.row, "too many cells" in long.message) == (3, True)
    assert (short.row, "too few cells" in short.message) == (4, True)


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_short_row_stays_refused_until_it_gains_a_cell(accept, format):
    batch = accept("sku,name,count\na,b,1\nc,7\nd\n", skip_bad=True)
    batch = accept(content_of(export(batch, format)), skip_bad=True, again="all")
    assert (skus(batch), batch.skipped) == ("a", 2)
    mended = content_of(export(batch, "csv")).replace(b"c,7,,", b"c,,7,").replace(b"d,,", b"d,e,")
    assert [args for _, args, _ in jobs(accept(mended))] == [
        {"sku": "c", "count": 7},
        {"sku": "d", "name": "e"},
    ]


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_an_ambiguous_number_stays_so_until_it_is_mended(accept, format):
    batch = accept("sku;price\na;2\nb;1.234\n", skip_bad=True)
    batch = accept(content_of(export(batch, format)), skip_bad=True, again="all")
    assert (skus(batch), batch.skipped) == ("a", 1)
    mended = content_of(export(batch, "csv")).replace(b"b,1.234", b"b,1234")
    assert jobs(accept(mended))[0][1] == {"sku": "b", "price": 1234}


@job(name="loose", public=True)
def loose(value, count: int = 0): ...


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_text_that_looks_like_json_comes_back_as_text(accept, args, format):
    job_types.register([loose.spec])
    rows = [{"value": each} for each in ("7", 7, "true", "[1]", [1], "null")]
    batch = accept(json.dumps(rows), name="jobs.json", type="loose")
    assert args(content_of(export(batch, format)), type="loose") == rows


def test_such_text_survives_in_a_skipped_row_and_yields_to_an_edit(accept, args):
    job_types.register([loose.spec])
    rows = [{"value": "7"}, {"value": "8", "count": "many"}]
    batch = accept(json.dumps(rows), skip_bad=True, name="jobs.json", type="loose")
    mended = content_of(export(batch, "csv")).replace(b"8,many", b"8,2").replace(b"\n7,", b"\n9,")
    assert args(mended, type="loose") == [{"value": 9}, {"value": "8", "count": 2}]


@pytest.mark.parametrize("content", ["sku,count\na,1\nTotal,1\n", '{"sku": "a"}\n{"sku": Total}\n'])
def test_a_row_that_was_no_job_is_exported_and_stays_none(accept, read, content):
    exported = content_of(export(accept(content, skip_bad=True, name="jobs.txt"), "csv"))
    assert b"Total" in exported
    assert {each.row for each in read(exported).problems} == {3}
