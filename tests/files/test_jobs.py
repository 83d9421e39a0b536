"""Files through a real site, dispatcher and worker."""

import hashlib
import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from shunter import Conflict, File, Forbidden, InvalidInput, JobFailed, NotFound, get
from shunter.cli import main
from shunter.client.backend import using
from shunter.client.http import HttpBackend
from tests.harness import Proxy, eventually
from tests.workloads import filing as jobs


def holding(folder):
    """The local copy and the signature of a `hold` job."""
    eventually((folder / "holding").exists)
    copy, signature = (folder / "holding").read_text().split("\n")
    return Path(copy), signature


@pytest.mark.parametrize("size", [0, 700_001])
def test_a_file_goes_in_and_another_comes_out(filing, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (tmp_path / "naïve 1.bin").write_bytes(content)
    handle = jobs.shout.submit(text=File(tmp_path / "naïve 1.bin"))
    result = handle.result(30)
    assert (result.name, result.size, handle.info()["size"]) == ("loud-naïve 1.bin", size, size)
    assert result.read_bytes() == result.path.read_bytes() == content.upper()
    assert result.save(tmp_path) == tmp_path / result.name
    assert list(filing.scratch.glob("*shunter-attempt*")) == []


def test_files_travel_in_lists_models_and_optional_arguments(filing):
    a, b, c, d = (File.new(f"{letter}.txt", letter * 2) for letter in "abcd")
    handle = jobs.gather.submit([a, b], extra=c, scan=jobs.Scan(title="t", pages=[d]))
    letter, scan = handle.result(30)["deep"]
    assert letter["body"].read_text() == "aabbccdd"
    assert [page.read_text() for page in scan["pages"]] == ["aa", "bb"]
    assert handle.info()["size"] == 4  # of `texts` alone


def test_a_batch_shares_a_file_and_gives_files_back(filing):
    shared = File.new("shared.txt", "s")
    batch = jobs.shout.submit_many({"text": each} for each in [shared, File.new("x", "x"), shared])
    assert [each.read_text() for each in batch.results(30)] == ["S", "X", "S"]


def test_a_changed_copy_is_stored_as_a_new_file(filing):
    given = File.new("a.txt", "a").store()
    assert jobs.append.submit(given).result(30).read_text() == "a!"
    assert given.read_text() == "a"


def test_a_file_reaches_a_process_pool(filing):
    digest = jobs.digest_in_pool.submit(File.new("a", "a")).result(60)
    assert digest == hashlib.sha256(b"a").hexdigest()


def test_a_child_gets_an_input_a_parents_result_and_a_new_file(filing):
    with using(filing.ann):
        parent = jobs.shout.submit(File.new("p.txt", "parent "))
        batch = jobs.shout.submit_many([{"text": File.new("b.txt", "batch ")}])
        handle = jobs.pass_on.options(after=[parent, batch]).submit(File.new("o.txt", "own "))
        handle.result(30)
        [(child,)] = filing.sql("SELECT id FROM shunter_job WHERE parent_id = %s", [handle.id])
        assert get(child).result(30)["deep"][0]["body"].read_text() == "own PARENT BATCH new"


def test_an_idempotency_key_goes_by_the_files_bytes(filing):
    keyed = jobs.shout.options(idempotency_key="by-bytes")
    assert keyed.submit(File.new("a", "1")).id == keyed.submit(File.new("a", "1")).id
    with pytest.raises(Conflict):
        keyed.submit(File.new("a", "2"))


@pytest.mark.parametrize("how", ["read", "return", "pass on"])
@pytest.mark.parametrize("whose", ["ann", "bob"])
def test_a_job_cannot_reach_a_file_that_it_was_not_given(filing, how, whose):
    with using(getattr(filing, whose)):
        secret = jobs.shout.submit(File.new("secret.txt", "secret")).result(30)
    with using(filing.bob), pytest.raises(JobFailed, match="There is no file"):
        jobs.claim.submit(*secret.reference().values(), how).result(30)


def test_a_missing_result_file_fails_the_job_with_its_path(filing):
    with pytest.raises(JobFailed, match=r"/no/such/report.csv.*File.new"):
        jobs.return_missing.submit().result(30)


def test_a_signature_opens_one_attempts_files_until_it_ends(filing, tmp_path):
    given, other = File.new("a", "a").store(), jobs.shout.submit(File.new("b", "b"))
    other_file = other.result(30)
    handle = jobs.hold.submit(given, tmp_path)
    _, signature = holding(tmp_path)

    def fetch(job, file, signature=signature):
        path = f"attempts/{job.id}/files/{file.reference()['$file']}"
        return HttpBackend(filing.url, "").send("GET", path, query={"signature": signature}).data

    assert fetch(handle, given) == b"a"
    with pytest.raises(NotFound):
        fetch(handle, other_file)
    with pytest.raises(Forbidden, match="not that of a running attempt"):
        fetch(other, other_file)
    with pytest.raises(Forbidden, match="does not accept"):
        fetch(handle, given, signature + "x")
    (tmp_path / "go").touch()
    handle.result(30)
    with pytest.raises(Forbidden, match="not that of a running attempt"):
        fetch(handle, given)


@pytest.mark.parametrize("ending", ["killed", "cancelled"])
def test_local_copies_go_however_the_attempt_ends(filing, tmp_path, ending):
    handle = jobs.hold.submit(File.new("a", "a"), tmp_path, then="die")
    copy, _ = holding(tmp_path)
    assert copy.read_text() == "a"
    handle.cancel() if ending == "cancelled" else (tmp_path / "go").touch()
    assert handle.wait(30) != "succeeded"
    eventually(lambda: not list(filing.scratch.glob("*shunter-attempt*")))


def test_a_job_waits_out_a_restart_of_the_site(filing, tmp_path):
    handle = jobs.hold.submit(File.new("a", "a"), tmp_path)
    holding(tmp_path)
    filing.site.kill()
    try:
        (tmp_path / "go").touch()
        logged = "SELECT FROM shunter_logpiece WHERE job_id = %s AND text ~ 'Waiting for the site'"
        eventually(lambda: filing.sql(logged, [handle.id]))
    finally:
        filing.site = filing.web()
    assert handle.result(30).read_text() == "A"
    assert len(handle.info()["attempts"]) == 1


def test_a_download_that_is_cut_starts_again(filing, tmp_path):
    content = random.Random(0).randbytes(30_000_000)
    stored = File.new("large", content).store()
    proxy = Proxy(filing.url)

    class Sink:
        """Cuts the link after the first chunk."""

        def __init__(self, file):
            self.file, self.tries = file, 0
            self.seek, self.truncate, self.tell = file.seek, file.truncate, file.tell

        def writelines(self, chunks):
            self.tries += 1
            self.file.write(next(chunks))
            if self.tries == 1:
                proxy.cut()
                proxy.restore()
            self.file.writelines(chunks)

    with proxy, (tmp_path / "copy").open("wb") as file:
        HttpBackend(proxy.url, filing.token).fetch_file(stored.reference(), sink := Sink(file))
    assert sink.tries == 2
    assert (tmp_path / "copy").read_bytes() == content


def test_a_worker_with_no_site_address_names_the_fix_and_sweeps_for_a_killed_one(
    installation, group, tmp_path
):
    env = {"TMPDIR": tmp_path, "SHUNTER_TOKEN": None}
    first = installation.worker("tests.workloads.filing", group=group, env=env)
    jobs.hold.options(group=group).submit(File.new("a", "a"), tmp_path)
    copy, _ = holding(tmp_path)
    first.freeze()
    first.kill()
    assert copy.exists()
    group += "-next"
    installation.worker("tests.workloads.filing", group=group, env={**env, "SHUNTER_URL": None})
    with pytest.raises(JobFailed, match="Set SHUNTER_URL for the worker"):
        jobs.shout.options(group=group).submit(File.new("a", "a")).result(30)
    assert not copy.exists()


def test_django_code_submits_and_reads_files(filing):
    printed = filing.django(
        "from shunter import File; from tests.workloads.filing import shout\n"
        "print(shout.submit(File.new('a.txt', 'from django')).result(30).read_text())"
    )
    assert printed == "FROM DJANGO\n"


def test_a_refused_call_sends_nothing(filing, tmp_path):
    count = "SELECT count(*) FROM shunter_storedfile"
    before, good = filing.sql(count), File.new("unsent", "unsent")
    for arguments, cause in [
        ({"texts": [good], "note": 1}, "note"),
        ({"texts": [good, File(tmp_path / "absent")]}, "absent'?: No such file"),
        ({"texts": [good, File(tmp_path)]}, "not a plain file"),
        ({"texts": [__file__]}, r"shunter\.File\("),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            jobs.gather.submit(**arguments)
    assert filing.sql(count) == before


def test_the_command_line_sends_paths_and_downloads_results(filing, tmp_path, monkeypatch):
    def shunter(*words, status=0):
        env = {"SHUNTER_URL": filing.url, "SHUNTER_TOKEN": filing.token}
        result = CliRunner(env=env).invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output.strip()

    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "c,d", "[e]", "f"):
        Path(name).write_text(name)
    scan = json.dumps({"title": "a", "pages": ["f"]})
    words = ["texts=a,b", "texts=c,d", "extra=[e]", f"scan={scan}", "note=a"]
    id = shunter("submit", jobs.gather.name, *words)
    shunter("wait", id)
    assert shunter("download", id, "-o", "out").split() == [
        f"out/{name}" for name in ("whole.txt", "a", "b", "c,d")
    ]
    assert Path("out/whole.txt").read_text() == "abc,d[e]f"
    assert "out/whole-2.txt" in shunter("download", id, "-o", "out")
    assert "in/f" in shunter("download", id, "--inputs", "-o", "in")
    assert "No such file" in shunter("submit", jobs.shout.name, "text=absent", status=2)
    assert "twice" in shunter("submit", jobs.shout.name, "text=a", "text=b", status=2)

    batch = jobs.shout.submit_many([{"text": File("a")}])
    batch.wait(30)
    assert Path(shunter("download", "--batch", str(batch.id))).read_text() == "A"


def test_the_site_does_not_read_ahead_of_a_slow_download(filing):
    size = 64 * 2**20
    id = File.new("large", bytes(size)).store().reference()["$file"]
    [(location,)] = filing.sql("SELECT location FROM shunter_storedfile WHERE id = %s", [id])

    def position():
        opened = (file for process in filing.site.family() for file in process.open_files())
        return next((file.position for file in opened if file.path.endswith(location)), size)

    with filing.client.send("GET", f"files/{id}", stream=True) as response:
        response.read(1)
        for _ in range(20):  # Time enough for it to have read all.
            filing.client.get("types")
        assert position() < size / 2
        assert len(response.read()) == size - 1


def test_a_refusal_reaches_a_client_that_is_still_sending(filing):
    with using(HttpBackend(filing.url, "wrong")), pytest.raises(Forbidden, match="SHUNTER_TOKEN"):
        File.new("large", bytes(32 * 2**20)).store()


def test_a_form_takes_a_file_and_the_jobs_page_gives_the_result(filing):
    printed = filing.django("""
import io, re, shunter
from django.contrib.auth.models import User
from django.test import Client

browser = Client(SERVER_NAME="localhost")
browser.force_login(User.objects.get(username="ann"))
texts = [io.BytesIO(b"one "), io.BytesIO(b"two")]
sent = browser.post("/submit/tests.workloads.filing.gather/", {"arg-texts": texts})
shunter.get(sent.url.split("/")[-2]).wait(30)
[link] = re.findall(r'href="([^"]+)" download>whole.txt', browser.get(sent.url).text)
print(b"".join(browser.get(link).streaming_content).decode())
""")
    assert printed == "one two\n"
