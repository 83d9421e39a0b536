"""Price collection: from a sheet of product URLs, or by following a shop's links."""

import csv
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic import HttpUrl

from shunter import Fail, File, State, current, job
from shunter_examples.prices import fetching, links, schema_org

# The time limit bounds everything that a shop can drag out: DNS, redirects and dripped bytes.
_fetching_job = partial(
    job,
    per_process=100,
    limit_key="shop:{url.host}",
    rate="2/s",
    concurrency=2,
    timeout="30s",
    retries=2,
)


@_fetching_job(name="prices.collect")
def collect(url: str) -> schema_org.Product:
    """Read a product's name, price and currency. Try http://north.example/products/1."""
    return schema_org.product_in(fetching.page(url))


@_fetching_job(name="prices.crawl", unique="{url}", unique_for="1h")
def crawl(url: HttpUrl, depth: int = 3) -> dict[str, Any]:
    """Read a page's product, if it has one, and follow its links within the shop."""
    address, page = fetching.located_page(str(url))
    if depth > 0:
        for link in links.within_shop(address, page):
            crawl.submit(HttpUrl(link), depth - 1)
    with suppress(Fail):  # It is not a product's page.
        return {"url": address, **asdict(schema_org.product_in(page))}
    return {"url": address}


@job(name="prices.price_list")
def price_list() -> File:
    """The products that the crawl before it found, as CSV."""
    pages = {
        page.result["url"]: page.result for page in current.parents if page.state == State.SUCCEEDED
    }
    if not pages:
        raise Fail(next((page.error for page in current.parents), "Submit prices.survey instead."))
    file = File.new("prices.csv")
    with file.open("w", newline="") as sink:
        table = csv.DictWriter(sink, ["url", "name", "price", "currency"])
        table.writeheader()
        for url in sorted(pages):
            if name := pages[url].get("name"):
                # A spreadsheet would run a shop's text that looks like a formula.
                table.writerow(pages[url] | {"name": f"'{name}" if name[0] in "=+-@" else name})
    return file


@job(name="prices.survey")
def survey(url: HttpUrl, depth: int = 3) -> None:
    """Crawl a shop, and then list its prices. Try http://north.example/."""
    price_list.options(after_finished=crawl.submit(url, depth).tree).submit()
