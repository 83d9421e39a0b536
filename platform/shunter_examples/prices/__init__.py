"""Price collection: upload a sheet of product URLs, and export it with their prices."""

from shunter import job
from shunter_examples.prices import fetching, schema_org


# The time limit bounds everything that a shop can drag out: DNS, redirects and dripped bytes.
@job(
    name="prices.collect",
    per_process=100,
    limit_key="shop:{url.host}",
    rate="2/s",
    concurrency=2,
    timeout="30s",
    retries=2,
)
def collect(url: str) -> schema_org.Product:
    """Read a product's name, price and currency. Try http://north.example/products/1."""
    return schema_org.product_in(fetching.page(url))
