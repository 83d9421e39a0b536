"""Many documents in, and many results out."""

import csv
import io
import stat
import zipfile

import pytest
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import SimpleUploadedFile

from shunter import File, job, limits
from shunter.errors import InvalidInput
from shunter_jobs.models import Batch, Job, StoredFile, Token, Upload
from shunter_jobs.services import job_types
from shunter_jobs.services.files import storage
from shunter_jobs.services.uploads import archive, result_archive
from shunter_jobs.services.uploads.export import export
from tests.uploads.batches import content_of, finish, ids, table, unzipped, workbook, zipped
from tests.workloads import filed

TYPE = {"type": "filed.translate", "name": "documents.zip"}
TEXTS = {"may/10.txt": "ten", "may/2.txt": "two", "june/2.txt": "deux"}


@job(name="bind", public=True)
def bind(pages: list[File], title: str): ...


@pytest.fixture(autouse=True)
def types(user):
    job_types.register([filed.translate.spec, bind.spec])


def inputs(batch):
    """Each job's stored text, and its language."""
    found = []
    for each in batch.jobs.order_by("id"):
        with storage.read(StoredFile.objects.get(id=each.args["text"]["$file"])) as file:
            found.append((file.read().decode(), each.args.get("language")))
    return found


def test_each_file_is_a_job_and_a_preview_stores_nothing(read, accept):
    litter = ["__MACOSX/may/._2.txt", "may/.DS_Store", "Thumbs.db", "~$a.docx", "empty/"]
    content = zipped(TEXTS | dict.fromkeys(litter, ""))
    assert (read(content, **TYPE).jobs, StoredFile.objects.count()) == (3, 0)
    batch = accept(content, **TYPE, arguments={"language": "fr"}, options={"priority": "9"})
    assert inputs(batch) == [("deux", "fr"), ("two", "fr"), ("ten", "fr")]
    assert {each.priority for each in batch.jobs.all()} == {9}
    assert table(batch)[1][:3] == ["june/2.txt", "fr", "9"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", b"text"), ("a.csv", b"a,b\n1,2\n"), ("a.docx", zipped({"[Content_Types].xml": ""}))],
    ids=lambda value: str(value)[:8],
)
def test_one_file_that_names_no_others_is_a_document(args, name, content):
    [found] = args(content, name, "filed.translate")
    assert (found["text"]["name"], found["text"]["size"]) == (name, len(content))


@pytest.mark.parametrize(
    "listing",
    [
        {"list.csv": "Text;Language\nMay\\2.TXT;de\n10.txt;\n"},
        {"may/list.csv": "File name,language\n2.txt,de\n10.txt,\n"},
        {"list.json": '[{"text": "may/2.txt", "language": "de"}, {"text": "10.txt"}]'},
        {"list.xlsx": workbook(Jobs=[["text", "language"], ["may/2.txt", "de"], ["10.txt"]])},
        {f"{n}.csv": "a,b\n" for n in range(9)} | {"z.csv": "text,language\nmay/2.txt,de\n10.txt,"},
    ],
)
def test_a_table_among_the_files_names_them(read, accept, listing):
    content = zipped(TEXTS | listing)
    assert "No row uses" in read(content, **TYPE).notes[-1]
    assert inputs(accept(content, **TYPE)) == [("two", "de"), ("ten", None)]
    assert StoredFile.objects.count() == 2
    assert read(content, **TYPE, table="none").jobs == len(TEXTS | listing)


def test_a_name_may_differ_in_ways_that_nobody_sees(args):
    listing = "text\n Zoe\N{COMBINING DIAERESIS}\N{NO-BREAK SPACE}1.txt \n"
    [found] = args(zipped({"Zoë 1.txt": "", "list.csv": listing}), **TYPE)
    assert found["text"]["name"] == "Zoë 1.txt"


def test_a_name_must_mean_one_file(read):
    report = read(zipped(TEXTS | {"list.csv": "text\n2.txt\n3.txt\n10.txt\n"}), **TYPE)
    assert [each.message[:30] for each in report.problems] == [
        "'2.txt' could be 'june/2.txt' ",
        "no file called '3.txt' came wi",
    ]


def test_a_table_in_a_doubtful_encoding_is_asked_about_and_not_run(read):
    content = zipped(TEXTS | {"list.csv": "text,language\n10.txt,español\n".encode("cp1252")})
    with pytest.raises(InvalidInput, match="several encodings"):
        read(content, **TYPE)


def test_a_cell_may_name_several_files(args):
    content = zipped(TEXTS | {"list.csv": 'pages,title\n"may/2.txt, 10.txt",May\n'})
    [found] = args(content, "a.zip", "bind")
    assert [page["name"] for page in found["pages"]] == ["2.txt", "10.txt"]


def test_names_from_a_mac_keep_their_accents(args):
    written = "Zoe\N{COMBINING DIAERESIS}.txt".encode()
    content = zipped({"x" * len(written): "a"}).replace(b"x" * len(written), written)
    assert args(content, **TYPE)[0]["text"]["name"] == "Zoë.txt"


def entry_with(**fields):
    return zipped(TEXTS, lambda entry: [setattr(entry, *field) for field in fields.items()])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"../a.txt": ""}), "leads out"),
        (zipped({"/etc/a.txt": ""}), "leads out"),
        (zipped({"C:\\a.txt": ""}), "leads out"),
        (zipped({"a/" * 40 + "a.txt": ""}), "32 levels"),
        (zipped({"a/b.txt": "", "a\\b.txt": ""}), "Two files"),
        (zipped({".hidden": ""}), "no files"),
        (zipped(TEXTS)[:-30], "damaged"),
        (zipped(dict.fromkeys("abcdef", "")), "limit of 50,000"),
        (entry_with(file_size=11 * limits.GIB), "limit of 10 GiB"),
        (entry_with(file_size=limits.GIB), "200 times"),
        (entry_with(flag_bits=1), "password"),
        (entry_with(compress_type=zipfile.ZIP_BZIP2), "Deflate"),
        (entry_with(external_attr=stat.S_IFLNK << 16), "is a link"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_is_refused_before_it_is_unpacked(read, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "DOCUMENTS", 5)
    with pytest.raises(InvalidInput, match=cause):
        read(content, **TYPE)


def test_a_huge_directory_is_not_read(read, monkeypatch):
    monkeypatch.setattr(archive, "DIRECTORY_BYTES", 100)
    with pytest.raises(InvalidInput, match="more files than the limit"):
        read(zipped(TEXTS), **TYPE)


@pytest.mark.parametrize("fields", [{"CRC": 1}, {"file_size": 2}, {"file_size": 9}])
def test_a_damaged_file_is_a_problem_of_its_row(read, fields):
    report = read(entry_with(**fields), **TYPE)
    assert (report.jobs, [problem.row for problem in report.problems]) == (2, [3])


def test_results_are_named_after_their_inputs(accept, user):
    batch = accept(zipped({"a/b.txt": "1", "a/B.pdf": "2", "c.txt": "3", "d.txt": "4"}), **TYPE)
    names = [["out.txt"], ["out.txt"], ["c.pdf", "lost.txt"]]
    for number, (id, results) in enumerate(zip(ids(batch), names, strict=False)):
        files = [storage.store(io.BytesIO(b"%d" % number), 1, name, user.pk) for name in results]
        finish(id, result=[file.reference for file in files])
    default_storage.delete(StoredFile.objects.get(name="lost.txt").location)
    found = unzipped(result_archive.download(batch).getvalue())
    rows = csv.DictReader(io.StringIO(found.pop(f"batch-{batch.pk}.csv").decode("utf-8-sig")))
    assert b"c-lost.txt" in found.pop("missing-files.txt")
    assert found == {"a/B-out.txt": b"0", "a/b-out-2.txt": b"1", "c.pdf": b"2"}
    assert [(row["text"], row["job.files"].split()) for row in rows] == [
        ("a/B.pdf", ["a/B-out.txt"]),
        ("a/b.txt", ["a/b-out-2.txt"]),
        ("c.txt", ["c.pdf", "c-lost.txt"]),
        ("d.txt", []),
    ]


def test_an_export_runs_its_failed_documents_again_without_them(accept):
    batch = accept(zipped(TEXTS), **TYPE)
    finish(ids(batch)[1], state="failed")
    header, _, *rows = content_of(export(batch, "csv")).splitlines(keepends=True)
    again = accept(b"".join([header, *rows]), type="filed.translate")
    assert inputs(again) == [("two", None)]


def test_the_page_takes_more_files_than_django_would_and_asks_for_the_rest(client, user):
    client.force_login(user)
    files = [SimpleUploadedFile(f"{n}.txt", b"%d" % n) for n in range(120)]
    files.append(SimpleUploadedFile("more.zip", zipped(TEXTS)))
    address = client.post("/upload/", {"type": "bind", "file": files}).url
    page = client.get(address)
    assert "123 files arrived" in page.text
    assert list(page.context["documents"].arguments.fields) == ["title"]
    assert client.post(address, {"documents": ""}).status_code == 400
    client.post(address, {"documents": "", "arg-title": "007", "job-priority": "8"})
    assert {(each.args["title"], each.priority) for each in Job.objects.all()} == {("007", 8)}
    assert Batch.objects.values_list("name", "total").get() == ("123 files", 123)


def test_the_api_takes_a_form_or_a_zip(client, user):
    auth = {"Authorization": f"Bearer {Token.issue(user, 'test')}"}
    address = "/api/v1/uploads?type=filed.translate&arg=language=de"
    files = [SimpleUploadedFile(name, name.encode()) for name in ("a.txt", "b.txt")]
    first = client.post(address, {"file": files}, headers=auth).json()
    assert inputs(Batch.objects.get()) == [("a.txt", "de"), ("b.txt", "de")]
    content = zipped({"a.txt": "a.txt", "b.txt": "b.txt"})
    second = client.post(address, content, "application/zip", headers=auth).json()
    assert (second["batch"], second["repeated"]) == (first["batch"], True)
    for query, cause in [("type=bind", "title=VALUE"), ("type=bind&arg=titel=a", "mean 'title'")]:
        refused = client.post(f"/api/v1/uploads?{query}", content, "application/zip", headers=auth)
        assert cause in refused.json()["error"]["message"]


@job(name="letter", public=True)
def letter(to: str = "", attachment: File | None = None): ...


def test_a_text_file_is_a_table_only_if_it_starts_with_a_header(args):
    job_types.register([letter.spec])
    assert args("to\nAnn\n", "jobs.txt", "letter") == [{"to": "Ann"}]
    assert list(args("Dear Ann\nfrom,to,and fro\nBo\n", "a.txt", "letter")[0]) == ["attachment"]


def test_values_for_all_rows_fill_only_empty_cells(read):
    given = {"arguments": {"count": 7}, "options": {"timeout": "1m"}}
    samples = read("sku,count,timeout\na,,5s\nb,2,\n", **given).samples
    assert [(each.args["count"], each.options["timeout"]) for each in samples] == [(7, 5), (2, 60)]


def test_a_form_that_is_cut_short_keeps_nothing(client, user):
    client.force_login(user)
    body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\nsku\na'
    page = client.generic("POST", "/upload/", body, "multipart/form-data; boundary=b")
    assert "Send it again" in client.get(page.url).text
    assert not Upload.objects.exists()


def test_a_table_that_names_no_file_is_not_run_unannounced(read):
    report = read(zipped(TEXTS | {"list.csv": "language\nfr\n"}), **TYPE)
    assert (report.jobs, report.notes) == (
        4,
        ["'list.csv' names no other file, so it is a job too."],
    )


def test_a_workbook_names_a_file_by_a_number(accept):
    content = zipped({"7": "seven", "list.xlsx": workbook(Jobs=[["text"], [7]])})
    assert inputs(accept(content, **TYPE)) == [("seven", None)]
