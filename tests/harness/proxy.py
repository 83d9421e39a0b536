import random
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from shunter_site.local.ports import LOOPBACK


class Proxy:
    """Stands between a process and a local server, to break the network between them.

    Give the process `proxy.url` in place of the server's own. Before several addresses, separated
    by semicolons, it is a load balancer.
    """

    def __init__(self, url):
        self._target_ports = [urlsplit(each).port for each in url.split(";")]
        url = url.partition(";")[0]
        self._listener = socket.create_server((LOOPBACK, 0))
        self._sockets = []
        self._abandoned = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f"{LOOPBACK}:{self._target_ports[0]}", f"{LOOPBACK}:{self.port}")
        threading.Thread(target=self._accept, daemon=True).start()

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
        _hang_up(self._listener)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with self._lock:
                    self._connect(client)

    def _connect(self, client):
        if self._refusing or not (server := self._dial()):
            client.close()
            return
        for end in (client, server):  # before any pump, which may close either
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((client, server), (server, client)):
            self._sockets.append(source)
            threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _dial(self):
        for port in random.sample(self._target_ports, len(self._target_ports)):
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
