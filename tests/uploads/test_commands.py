import csv
from concurrent.futures import ThreadPoolExecutor


def test_a_file_goes_in_and_comes_back_with_its_results(installation, group, tmp_path):
    installation.worker("tests.workloads.filed", group=group)
    file, saved = tmp_path / "stock.csv", tmp_path / "results.csv"
    file.write_text(f"sku;count;price;group\n007;2;1,5;{group}\nb;x;1;{group}\nc;-1;1;{group}\n")
    upload = ("upload", str(file), "--type=filed.product")

    refused = installation.cli(*upload)
    assert refused.returncode == 2
    assert "Row 3, column 'count'" in refused.stderr

    done = installation.cli(*upload, "--skip-bad", "--wait")
    assert done.returncode == 1, done.stderr
    assert installation.cli("export", done.stdout.strip(), "-o", str(saved)).returncode == 0
    rows = csv.DictReader(saved.read_text("utf-8-sig").splitlines())
    assert [(row["sku"], row["state"], row["result.total"]) for row in rows] == [
        ("007", "succeeded", "3.0"),
        ("b", "skipped", ""),
        ("c", "failed", ""),
    ]

    def send(_):
        data = f"sku,group\n{group},{group}\n".encode()
        query = {"type": "filed.product"}
        return installation.client.send("POST", "uploads", data, query=query).json()

    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(send, range(4)))
    assert len({report["batch"] for report in reports}) == 1
    assert sorted(report["repeated"] for report in reports) == [False, True, True, True]
