"""Two shops that need no network. A job that asks for one starts it on loopback, in its process.

Their names are under `.example`, which is reserved and belongs to no real shop.
"""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

HOSTS = ("north.example", "south.example")
GOODS = ("Kettle", "Théière", "Mug", "緑茶", "Strainer")
LINKED = 6  # products that can be reached from the home page

_MICRODATA = """<div itemscope itemtype="https://schema.org/Product"><h1 itemprop="name">{name}</h1>
<p itemprop="offers" itemscope itemtype="https://schema.org/Offer">
<meta itemprop="priceCurrency" content="GBP">£<span itemprop="price">{price}</span></p></div>"""


@cache
def address() -> tuple[str, int]:
    server = TCPServer(("127.0.0.1", 0), _Shop)  # HTTPServer would look its name up in DNS.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return "127.0.0.1", server.server_address[1]


def _page(host: str, path: str) -> str | None:
    if path == "/robots.txt":
        return "User-agent: *\nDisallow: /members/\n"
    if path == "/":
        return "".join(f'<a href="/products/{number}">No. {number}</a>' for number in (1, 4))
    if not (found := re.fullmatch(r"/products/([0-9]{1,9})", path)):
        return None
    number = int(found[1])
    name, price = f"{GOODS[number % len(GOODS)]} no. {number}", f"{number * 7 % 50}.90"
    links = f'<a href="/">Home</a> <a href="{number % LINKED + 1}#top">Next</a>'
    if host == "south.example":
        return _MICRODATA.format(name=name, price=price) + links
    offer = {"@type": "Offer", "price": price, "priceCurrency": "EUR"}
    product = {"@context": "https://schema.org", "@type": "Product", "name": name, "offers": offer}
    return (
        f'<script type="application/ld+json">{json.dumps(product)}</script><h1>{name}</h1>' + links
    )


class _Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        page = _page(self.headers["Host"], self.path)
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write((page or "").encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
