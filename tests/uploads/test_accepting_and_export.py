"""Accepting a file, and exporting a batch."""

import io
import json
import zipfile

import msgspec
import pytest

from shunter import job
from shunter.errors import Forbidden, InvalidInput
from shunter.protocol.spec import Submission
from shunter_jobs.models import Account, Batch, Job
from shunter_jobs.services import job_types, submission
from shunter_jobs.services.uploads import accepting, blank, spool
from shunter_jobs.services.uploads.export import export
from tests.uploads.batches import content_of, finish, ids, jobs, table
from tests.workloads import everyday, filed


def test_one_bad_row_stops_them_all_unless_it_is_skipped(accept):
    content = "sku,count\na,1\nb,many\nc,3\n"
    with pytest.raises(InvalidInput, match=r"1 of 3 rows.*Row 3, column 'count'"):
        accept(content)
    assert not Batch.objects.exists()
    rows = table(accept(content, skip_bad=True))
    assert [row[4] for row in rows] == ["state", "queued", "skipped", "queued"]
    assert "not a whole number" in rows[2][6]


def test_the_same_jobs_are_submitted_again_only_when_asked(accept):
    first = accept("sku,count\na,1\n")
    assert accept("Count;SKU\r\n1;a\r\n") == first
    second = accept("sku,count\na,1\n", again="once more")
    assert accept("sku,count\na,1\n", again="once more") == second != first
    assert Job.objects.count() == 2


def test_the_preview_knows_the_quota(checked, user):
    Account.objects.create(user=user, waiting_quota=1)
    with checked("sku\na\nb\n") as file, pytest.raises(Forbidden, match="more than 1 waiting"):
        accepting.preview(file, user)


def test_rows_whose_keys_are_held_take_no_room_in_the_quota(accept, user):
    job_types.register([job(lambda sku: None, name="once", unique="{sku}", public=True).spec])
    Account.objects.create(user=user, waiting_quota=2)
    assert accept("sku\na\na\nb\n", type="once").total == 2


def test_a_priority_over_the_cap_is_a_problem_of_its_row(read, user):
    Account.objects.create(user=user, priority_cap=6)
    [problem] = read("sku,priority\na,6\nb,7\n").problems
    assert (problem.row, problem.column, "6 at most" in problem.message) == (3, "priority", True)


def test_a_value_for_every_row_leaves_json_its_null_and_its_empty_text(args):
    job_types.register([everyday.echo.spec])
    content = '[{"value": null}, {"value": ""}, {}]'
    found = args(content, name="jobs.json", type="everyday.echo", arguments={"value": 1})
    assert found == [{"value": None}, {"value": ""}, {"value": 1}]


def test_an_export_has_the_files_own_columns_and_each_outcome_so_far(accept):
    batch = accept("Note,SKU\nfirst,007\nsecond,b\nthird,c\n")
    one, two, three = ids(batch)
    finish(two, state="failed", error="Boom")
    finish(one, result={"n": 12345678901234567890, "ok": True})
    whole = '{"n":12345678901234567890,"ok":true}'
    assert table(batch, "xlsx") == [
        ["Note", "SKU", "job.id", "job.type", "state", "result", "error", "result.n", "result.ok"],
        [
            "first",
            "007",
            one,
            "filed.product",
            "succeeded",
            whole,
            "",
            "12345678901234567890",
            True,
        ],
        ["second", "b", two, "filed.product", "failed", "", "Boom", "", ""],
        ["third", "c", three, "filed.product", "queued", "", "", "", ""],
    ]


def test_each_row_meets_its_own_job_across_chunks_and_keys(accept, monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_ITEMS", 2)
    accept("sku,idempotency_key\nold,k\n")
    content = "sku,idempotency_key,count\na,,\nold,k,\nb,j,\nx,,bad\nb,j,\nc,,\nd,,\n"
    rows = table(accept(content, skip_bad=True))[1:]
    found = [row[3] and Job.objects.get(id=row[3]).args["sku"] for row in rows]
    assert found == ["a", "old", "b", "", "b", "c", "d"]


def test_a_row_whose_unique_key_is_held_is_exported_with_the_holder(accept):
    accept("sku,job.unique\nold,{sku}\n")
    batch = accept("sku,count,job.unique\na,1,{sku}\nold,2,{sku}\na,3,{sku}\na,4,\n")
    counts = [Job.objects.get(id=row[3]).args.get("count") for row in table(batch)[1:]]
    assert (batch.total, counts) == (2, [1, None, 1, 4])


AWKWARD = [
    "=1+1",
    "'=1",
    " @a",
    "-5",
    "+1 555",
    "a;=b",
    "007",
    "<r><f>1</f></r>",
    "_x0041_",
    "a\nb",
]


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_batch_from_code_can_be_exported_and_uploaded_again(accept, user, format):
    values = [{"state": text, "tags": [text, "x,y"]} for text in AWKWARD] + [{"state": "Ohio"}]
    raw = [msgspec.Raw(msgspec.json.encode(each)) for each in values]
    batch = submission.submit_many(Submission(type="filed.place", arguments=raw), user)
    finish(ids(batch)[0], result={"=a": "=HYPERLINK(1)"})
    data = content_of(export(batch, format))
    if format == "xlsx":
        assert b"<f>" not in zipfile.ZipFile(io.BytesIO(data)).read("xl/worksheets/sheet1.xml")
    else:
        cells = {cell.strip() for row in table(batch) for cell in row} - {"-5"}
        assert not [cell for cell in cells if cell.startswith(("=", "@", "+", "-"))]
    again = accept(data, type="", again="all")
    assert jobs(again) == jobs(batch)
    header = ["state", "tags", "job.type", "job.id", "job.state", "job.result", "job.error"]
    assert table(again)[0] == header


def test_a_result_too_long_for_xlsx_is_visibly_cut(accept):
    batch = accept("sku\na\n")
    finish(ids(batch)[0], result="x" * 40_000)
    assert "cut short" in table(batch, "xlsx")[1][4]
    assert table(batch)[1][4] == "x" * 40_000


def test_a_template_is_read_once_it_is_filled_in(args):
    header = content_of(blank.template(filed.place.spec, "csv"))
    assert args(header + b"Ohio,,,,", type="filed.place") == [{"state": "Ohio"}]


def test_a_bad_file_reference_is_a_fault_of_its_row(checked, user):
    job_types.register([everyday.echo.spec])
    missing = {"$file": "0" * 32, "name": "a.txt", "size": 1}
    content = json.dumps([{"value": 1}, {"value": missing}])
    with checked(content, "jobs.json", "everyday.echo") as file:
        [problem] = file.report.problems
        assert (problem.row, problem.column) == (2, "value")
        assert "There is no file" in problem.message
        assert accepting.accept(file, user, skip_bad=True).total == 1


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_empty_text_and_null_survive_an_export(accept, user, format):
    values = [{"sku": "", "name": " ", "count": 2, "day": None}, {"sku": "b"}]
    raw = [msgspec.Raw(msgspec.json.encode(each)) for each in values]
    batch = submission.submit_many(Submission(type="filed.product", arguments=raw), user)
    assert jobs(accept(content_of(export(batch, format)), again="all")) == jobs(batch)


@job(name="noted", public=True)
def noted(count: int, note: str | None, label: str | None = "usual"):
    pass


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_empty_text_survives_where_an_empty_cell_means_null(accept, format):
    job_types.register([noted.spec])
    values = [{"count": 1, "note": ""}, {"count": 2, "note": None}]
    batch = accept(json.dumps(values), name="jobs.json", type="noted")
    assert args_of(content_of(export(batch, format)), accept) == values


def test_a_skipped_row_keeps_its_empty_text_and_null_through_exports(accept):
    job_types.register([noted.spec])
    rows = [{"count": 1, "note": "a"}, {"count": "many", "note": "", "Label": None}]
    batch = accept(json.dumps(rows), skip_bad=True, name="jobs.json", type="noted")
    batch = accept(content_of(export(batch, "csv")), skip_bad=True, again="1", type="noted")
    mended = content_of(export(batch, "csv")).replace(b"many", b"2")
    assert args_of(mended, accept) == [rows[0], {"count": 2, "note": "", "label": None}]


def args_of(content, accept):
    batch = accept(content, again="last", type="noted")
    return list(batch.jobs.order_by("id").values_list("args", flat=True))


def test_thousands_keep_their_meaning_once_the_row_that_settled_them_is_removed(accept, read):
    batch = accept("sku;price;job.size\na;2,5;2,5\n1.234;1.234;1.500\n1.234;1.234;1.500\n")
    header, _, *rows = content_of(export(batch, "csv")).splitlines(keepends=True)
    samples = read(b"".join([header, *rows])).samples
    assert [(each.args, each.options) for each in samples] == [
        ({"sku": "1.234", "price": 1234}, {"size": 1500})
    ] * 2
