"""One pair of servers for all the processes of a test run. The first process owns them."""

import threading
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Client, Listener


def share(servers):
    """Answer other processes' calls on `servers`, and return the listener, for its address."""
    listener = Listener(str(servers.folder / "calls"))

    def serve():
        while True:
            with suppress(OSError, EOFError), listener.accept() as caller:
                method, arguments = caller.recv()
                try:
                    answer = getattr(servers, method)(*arguments), None
                except Exception:
                    answer = None, traceback.format_exc()
                caller.send(answer)

    threading.Thread(target=serve, daemon=True).start()
    return listener


class SharedServers:
    """Stands for the `Servers` of the process that called `share`."""

    def __init__(self, address):
        self._address = address

    def __getattr__(self, method):
        if method not in ("new_database", "new_database_and_vhost", "release"):
            raise AttributeError(f"No {method} on shared servers. Use the own_servers fixture.")
        return partial(self._call, method)

    def _call(self, method, *arguments):
        with Client(self._address) as owner:
            owner.send((method, arguments))
            value, failure = owner.recv()
        assert not failure, failure
        return value
