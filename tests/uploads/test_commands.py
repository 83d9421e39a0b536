import csv
import os
from concurrent.futures import ThreadPoolExecutor

from tests.uploads.batches import unzipped
from tests.workloads.everyday import echo


def test_a_file_goes_in_and_comes_back_with_its_results(installation, group, tmp_path):
    installation.worker("tests.workloads.filed", group=group)
    file, saved = tmp_path / "stock.csv", tmp_path / "results.csv"
    file.write_text(
        f"sku;count;price;job.group\n007;2;1,5;{group}\nb;x;1;{group}\nc;-1;1;{group}\n"
    )
    upload = ("upload", str(file), "--type=filed.product")

    refused = installation.cli(*upload)
    assert refused.returncode == 2
    assert "Row 3, column 'count'" in refused.stderr

    done = installation.cli(*upload, "--skip-bad", "--wait")
    assert (done.returncode, "1 failed, 1 skipped" in done.stderr) == (1, True), done.stderr
    assert installation.cli("export", done.stdout.strip(), "-o", str(saved)).returncode == 0
    rows = csv.DictReader(saved.read_text("utf-8-sig").splitlines())
    assert [(row["sku"], row["state"], row["result.total"]) for row in rows] == [
        ("007", "succeeded", "3.0"),
        ("b", "skipped", ""),
        ("c", "failed", ""),
    ]

    def send(_):
        data = f"sku,job.group\n{group},{group}\n".encode()
        query = {"type": "filed.product"}
        return installation.client.send("POST", "uploads", data, query=query).json()

    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(send, range(4)))
    assert len({report["batch"] for report in reports}) == 1
    assert sorted(report["repeated"] for report in reports) == [False, True, True, True]


def test_a_folder_goes_in_and_comes_back_as_a_zip(installation, group, tmp_path):
    installation.worker("tests.workloads.filed", group=group)
    (tmp_path / "texts/may").mkdir(parents=True)
    for name in ("texts/a.txt", "texts/may/Zoë & co.txt", "texts/.hidden", "words.txt"):
        (tmp_path / name).write_text(name, "utf-8")
    values = ("language=fr", f"glossary={tmp_path / 'words.txt'}", f"job.group={group}")
    done = installation.cli(
        "upload", tmp_path / "texts", *values, "--type=filed.translate", "--wait"
    )
    assert done.returncode == 0, done.stderr
    batch = done.stdout.strip()
    assert installation.cli("export", batch, "-o", tmp_path / "results.zip").returncode == 0
    found = unzipped((tmp_path / "results.zip").read_bytes())
    assert b"words.txt" in found.pop(f"batch-{batch}.csv")
    assert found == {
        "texts/a-fr.txt": b"TEXTS/A.TXT",
        "texts/may/Zoë & co-fr.txt": "TEXTS/MAY/ZOë & CO.TXT".encode(),
    }


def test_an_export_cannot_steer_a_terminal(installation):
    body = {"type": "everyday.echo", "args": [{"value": "a\x1b[2Jb"}], "spec": echo.spec}
    batch = installation.client.create("batches", body | {"options": {"expires": 0}})
    assert "a\x1b[2Jb" in installation.cli("export", batch).stdout
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as output:
        installation.cli("export", batch, capture_output=False, stdout=output, check=True)
        seen = b""
        while b"[2Jb" not in seen:
            seen += shown.read(1_000)
    assert rb"a\x1b[2Jb" in seen
