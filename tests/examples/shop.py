"""A shop on loopback whose pages a test writes, and which notes what it was asked for."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


def product_page(name="Kettle", price="34.90"):
    offer = {"@type": "Offer", "price": price, "priceCurrency": "EUR"}
    product = json.dumps({"@type": "Product", "name": name, "offers": offer}, ensure_ascii=False)
    return f'<script type="application/ld+json">{product}</script>'


class Shop(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address="127.0.0.1", port=0, tls=None):
        super().__init__((address, port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"http://{address}:{self.port}"
        self.answers, self.visits = {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, path, body="", status=200, headers=None):
        """Answers to one path are given in turn, and the last one for ever. Returns its URL."""
        chunks = [body.encode()] if isinstance(body, str) else body
        self.answers.setdefault(path, []).append((status, headers or {}, chunks))
        return self.url + path

    def times(self, prefix):
        return [when for path, _, when in self.visits if path.startswith(prefix)]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append((self.path, self.headers["Host"], time.monotonic()))
        answers = self.server.answers.get(self.path, [(404, {}, [])])
        status, headers, chunks = answers.pop(0) if len(answers) > 1 else answers[0]
        with suppress(ConnectionError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
