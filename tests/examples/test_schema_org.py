import json

import pytest

from shunter import Fail
from shunter_examples.prices.schema_org import Product, product_in

OFFER = {"price": "19.90", "priceCurrency": "EUR"}
MUG = {"@type": "Product", "name": "Mug &amp; lid", "offers": OFFER}
MICRODATA = """<body itemscope itemtype="https://schema.org/WebPage">
<div itemscope itemtype="http://schema.org/Product">
  <p itemprop="brand" itemscope><b itemprop="name">Potters</b></p>
  <h1><span itemprop="name"> Mug &amp;
     lid</span></h1>
  <p itemprop="offers" itemscope><b itemprop="price" content="19.90">19,90 €</b>
     <meta itemprop="priceCurrency" content="eur"></p>
</div>"""


def page(*blocks):
    return "".join(f'<script type="application/ld+json">{json.dumps(b)}</script>' for b in blocks)


@pytest.mark.parametrize(
    "html",
    [
        page(MUG, MUG),
        page({"@graph": [{"@type": "WebSite", "name": "Shop"}, MUG]}),
        page([{"@type": "WebPage", "mainEntity": MUG | {"@type": ["schema:Product", "Thing"]}}]),
        page(MUG | {"isRelatedTo": MUG | {"name": "Spoon"}}),
        page(MUG | {"offers": {"lowPrice": 19.9, "highPrice": 30, "priceCurrency": "EUR"}}),
        page(
            MUG | {"offers": [OFFER | {"price": 25}, OFFER, {"price": 3, "priceCurrency": "KWD"}]}
        ),
        page(
            MUG
            | {"offers": {"priceSpecification": [OFFER | {"priceType": "x", "price": 9}, OFFER]}}
        ),
        page(MUG | {"offers": OFFER | {"price": "19,90"}}),
        page({"@type": "ProductGroup", "name": "Mug & lid", "hasVariant": [{"offers": OFFER}]}),
        '<script type="application/ld+json">{broken</script>' + page(MUG),
        MICRODATA,
    ],
    ids=lambda html: "",
)
def test_the_ways_that_shops_mark_a_product_up_give_the_same(html):
    assert product_in(html) == Product("Mug & lid", 19.9, "EUR")


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        ("<h1>Mug</h1> 19.90", "no schema.org product"),
        (page(MUG | {"offers": {"price": 1}}, None, [7]), "no schema.org product"),
        (page(MUG, MUG | {"name": "Spoon"}), "several products"),
        (page(MUG | {"offers": OFFER | {"price": "1,299"}}), "not a plain number"),
        ('<script type="application/ld+json">' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_price_is_never_guessed(html, cause):
    with pytest.raises(Fail, match=cause):
        product_in(html)
