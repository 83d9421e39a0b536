import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from shunter_site.local.ports import LOOPBACK


class Proxy:
    """Stands between a process and a local server, to break the network between them.

    Give the process `proxy.url` in place of the server's own.
    """

    def __init__(self, url):
        target = urlsplit(url)
        self._target_port = target.port
        self._listener = socket.create_server((LOOPBACK, 0))
        self._sockets = []
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f"{LOOPBACK}:{target.port}", f"{LOOPBACK}:{self.port}")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Drop every connection, and new ones too, until `restore`."""
        with self._lock:
            self._refusing = True
            while self._sockets:
                _hang_up(self._sockets.pop())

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
        server = socket.socket()
        if self._refusing or server.connect_ex((LOOPBACK, self._target_port)):
            client.close()
            server.close()
            return
        for end in (client, server):  # before any pump, which may close either
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((client, server), (server, client)):
            self._sockets.append(source)
            threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
