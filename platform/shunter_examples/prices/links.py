"""The links of a page that a crawler should follow."""

from contextlib import suppress
from urllib.parse import urldefrag, urljoin

from pydantic import HttpUrl
from selectolax.lexbor import LexborHTMLParser

MOST = 1_000  # from one page


def within_shop(address: str, page: str | bytes) -> list[str]:
    """Each in one spelling, since a `unique` key is compared as text."""
    host, found = HttpUrl(address).host, dict[str, None]()
    document = LexborHTMLParser(page, encoding=True)
    named = document.css_first("base[href]")
    base = (named and named.attributes["href"]) or ""
    for link in document.css('a[href]:not([rel~="nofollow" i])'):
        with suppress(ValueError):  # such as mailto:
            target = urljoin(urljoin(address, base), (link.attributes["href"] or "").strip())
            if (url := HttpUrl(urldefrag(target).url)).host == host:
                found[str(url)] = None
    return list(found)[:MOST]
