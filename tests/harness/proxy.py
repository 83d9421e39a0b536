import random
import re
import socket
import threading
from contextlib import suppress

from shunter_site.local.ports import LOOPBACK

_PORT = re.compile(rf"(?<={LOOPBACK}:)\d+")


class Proxy:
    """Stands between a process and a local server, to break the network between them.

    Give the process `proxy.url` in place of the server's own. Before several addresses, separated
    by semicolons, it is a load balancer. Each host of a Postgres address gets a port of its own.
    """

    def __init__(self, url):
        self._listeners = []
        self._sockets = []
        self._abandoned = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        first, _, others = url.partition(";")
        balanced = _PORT.findall(others)
        self.url = _PORT.sub(lambda port: self._listen([port[0], *balanced]), first)
        self.port = self._listeners[0].getsockname()[1]

    def cut(self):
        """Drop every connection, and new ones too, until `restore`."""
        with self._lock:
            self._refusing = True
            while self._sockets:
                _hang_up(self._sockets.pop())

    def cut_clients(self):
        """Drop every connection without telling the server, which takes them to be still open."""
        with self._lock:
            self._abandoned.update(self._sockets[1::2])
            for client in self._sockets[::2]:
                _hang_up(client)

    def stall(self):
        """Keep connections open but pass nothing on, until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        self.cut()
        self._flowing.set()
        for listener in self._listeners:
            _hang_up(listener)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _listen(self, targets):
        self._listeners.append(listener := socket.create_server((LOOPBACK, 0)))
        threading.Thread(target=self._accept, args=(listener, targets), daemon=True).start()
        return str(listener.getsockname()[1])

    def _accept(self, listener, targets):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                with self._lock:
                    self._connect(client, targets)

    def _connect(self, client, targets):
        if self._refusing or not (server := self._dial(targets)):
            client.close()
            return
        for end in (client, server):  # before any pump, which may close either
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((client, server), (server, client)):
            self._sockets.append(source)
            threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _dial(self, targets):
        for port in random.sample(targets, len(targets)):
            with suppress(OSError):
                return socket.create_connection((LOOPBACK, port))
        return None

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        if sink not in self._abandoned:
            _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
