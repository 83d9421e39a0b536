"""Reading a product from a page's JSON-LD or microdata."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from shunter import Fail

Item = dict[str, Any]

_PRICE = re.compile(r"[0-9]{1,15}(\.[0-9]+|,[0-9]{1,2})?")


@dataclass(frozen=True)
class Product:
    name: str
    price: float
    currency: str


def product_in(page: str | bytes) -> Product:
    """Of several offers, the cheapest in the first one's currency."""
    document = LexborHTMLParser(page, encoding=True)
    for read in (_json_ld, _microdata):
        try:
            products = [product for item in read(document) for product in _products(item)]
        except RecursionError:
            raise Fail("The page's schema.org data is nested too deeply.") from None
        if len({product.name for product in products}) > 1:
            raise Fail("The page lists several products. Give the address of one.")
        if products:
            alike = (each for each in products if each.currency == products[0].currency)
            return min(alike, key=lambda product: product.price)
    raise Fail("The page has no schema.org product with a name, a price and a currency.")


def _json_ld(document: LexborHTMLParser) -> list[Item]:
    items = []
    for script in document.css('script[type="application/ld+json" i]'):
        with suppress(ValueError):  # One broken block must not hide the others.
            items += _items(json.loads(script.text(), strict=False))
    return items


def _microdata(document: LexborHTMLParser) -> list[Item]:
    return [_item(node) for node in document.css("[itemscope]:not([itemprop])")]


def _item(scope: LexborNode) -> Item:
    """In the shape that JSON-LD has."""
    item: Item = {"@type": (scope.attributes.get("itemtype") or "").split()}
    nodes = list(scope.iter())[::-1]
    while nodes:
        node = nodes.pop()
        nested = "itemscope" in node.attributes
        for name in (node.attributes.get("itemprop") or "").split():
            stated = node.attributes.get("content") or node.attributes.get("value")
            item.setdefault(name, []).append(_item(node) if nested else stated or node.text())
        if not nested:
            nodes += list(node.iter())[::-1]
    return item


def _products(item: Item) -> Iterator[Product]:
    """What the page is about, one for each offer. Accessories and the like are left out."""
    for inner in _items(item.get("@graph")) + _items(item.get("mainEntity")):
        yield from _products(inner)
    kinds = {re.split("[/:]", str(kind))[-1] for kind in _values(item.get("@type"))}
    if kinds & {"Product", "ProductGroup"} and (name := _text(item, "name")):
        for variant in (item, *_items(item.get("hasVariant"))):
            for offer in _items(variant.get("offers")):
                yield from _priced(name, offer)


def _priced(name: str, offer: Item) -> Iterator[Product]:
    # A specification with a type is another price, such as the one that is struck through.
    details = [each for each in _items(offer.get("priceSpecification")) if "priceType" not in each]
    for each in (offer, *details):
        price = _text(each, "price") or _text(each, "lowPrice")
        currency = _text(each, "priceCurrency") or _text(offer, "priceCurrency")
        if price and currency:
            if not _PRICE.fullmatch(price):
                raise Fail(f"The price {price[:40]!r} is not a plain number such as 1299.00.")
            yield Product(name, float(price.replace(",", ".")), currency.upper())
            return


def _values(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _items(value: Any) -> list[Item]:
    return [each for each in _values(value) if isinstance(each, dict)]


def _text(item: Item, name: str) -> str:
    values = (each for each in _values(item.get(name)) if isinstance(each, str | int | float))
    return " ".join(html.unescape(str(next(values, ""))).split())
