import csv
import time

import pytest

from shunter import JobFailed
from shunter_examples.prices import collect, guard, survey
from tests.examples.shop import Shop, product_page

RATE_SECONDS, RATE_STARTS = 1, 2


@pytest.fixture(scope="module", autouse=True)
def workers(shared_installation):
    settings = {"slots": 4, "cpus": 4, "env": {guard.ALLOWED: "127.0.0.1, 127.0.0.2"}}
    start = shared_installation.worker
    workers = [
        start("shunter_examples.prices", name=f"prices-{group}", group=group, **settings)
        for group in ("crawlers", "partner")
    ]
    yield
    for worker in workers:
        worker.stop()


def test_a_sheet_of_urls_comes_back_with_prices(installation, tmp_path):
    with Shop("127.0.0.1") as shop, Shop("127.0.0.2") as partner:
        shop.answer("/robots.txt", "User-agent: *\nDisallow: /members")
        shop.answer("/busy", status=429, headers={"Retry-After": "1"})
        rows = [
            (shop.answer("/busy", product_page("Teapot", "22.5")), ""),
            (f"{shop.url}/gone", ""),
            (shop.answer("/members", product_page()), ""),
            ("not a link", ""),
            *((partner.answer(f"/p{n}", product_page(f"Mug {n}", n)), "partner") for n in range(5)),
        ]
        sheet, export = tmp_path / "urls.csv", tmp_path / "prices.csv"
        sheet.write_text("URL,job.group\n" + "".join(f"{url},{group}\n" for url, group in rows))
        batch = installation.cli("upload", sheet, "--type=prices.collect", "--wait").stdout.strip()
        assert installation.cli("export", batch, "-o", export).returncode == 0

    busy, gone, members, typo, *mugs = csv.DictReader(export.read_text("utf-8-sig").splitlines())
    fields = ("result.name", "result.price", "result.currency")
    assert [busy[field] for field in fields] == ["Teapot", "22.5", "EUR"]
    assert [mug["result.name"] for mug in mugs] == [f"Mug {n}" for n in range(5)]
    first, second = shop.times("/busy")
    assert second - first >= 1
    assert ("404" in gone["error"], len(shop.times("/gone"))) == (True, 1)
    assert ("robots.txt" in members["error"], shop.times("/members")) == (True, [])
    assert "not an http" in typo["error"]

    jobs = [installation.client.job(int(row["job.id"])) for row in (busy, *mugs)]
    keys = [job["options"]["limit_key"] for job in jobs]
    assert keys == ["shop:127.0.0.1", *["shop:127.0.0.2"] * 5]
    assert {job["attempts"][0]["worker"] for job in jobs[1:]} == {"prices-partner"}
    starts = installation.sql(
        "SELECT extract(epoch FROM started_at) FROM shunter_job WHERE id = ANY(%s) ORDER BY 1",
        [[job["id"] for job in jobs[1:]]],
    )
    gaps = [b - a for (a,), (b,) in zip(starts, starts[RATE_STARTS:], strict=False)]
    assert min(gaps) > 0.9 * RATE_SECONDS


def test_a_shop_that_drips_bytes_is_cut_off_by_the_time_limit(installation):
    def drip():
        while True:
            yield b" "
            time.sleep(0.05)

    assert collect.spec.defaults.timeout == 30
    with Shop() as shop:
        handle = collect.options(timeout=0.7, retries=0).submit(shop.answer("/slow", drip()))
        with pytest.raises(JobFailed):
            handle.result("1m")
    assert [attempt["outcome"] for attempt in handle.info()["attempts"]] == ["timed_out"]


def test_a_survey_follows_links_within_the_shop_and_fetches_each_page_once(installation):
    def links(*targets):
        return "".join(f'<a href="{target}">more</a>' for target in targets)

    with Shop("127.0.0.1") as shop, Shop("127.0.0.2") as other:
        shop.answer("/", links("/tea", "/gone", "mailto:a@shop.test", f"{other.url}/ad"))
        shop.answer("/tea", status=302, headers={"Location": "/goods/tea"})
        shop.answer("/goods/tea", product_page("Tea", "3") + links("mug", "mug#reviews", "/"))
        shop.answer("/goods/mug", product_page("=Mug", "8") + links("/tea", "/too-deep"))
        root = survey.submit(shop.url, depth=2)
        counts = root.tree.wait("1m")
    assert (counts["succeeded"], counts["failed"]) == (5, 1)
    rows = csv.DictReader(root.children()[1].result().path.read_text().splitlines())
    assert [(row["name"], row["price"]) for row in rows] == [("'=Mug", "8.0"), ("Tea", "3.0")]
    visited = sorted(path for path, *_ in shop.visits if path != "/robots.txt")
    assert (visited, other.visits) == (["/", "/gone", "/goods/mug", "/goods/tea", "/tea"], [])
