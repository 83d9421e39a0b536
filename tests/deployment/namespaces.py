"""Two networks of a test's own, joined by one wire. Nothing outside them is touched."""

import ctypes
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.harness.needs import program


class Network:
    def __init__(self, address):
        self.name = f"shunter-test-{secrets.token_hex(6)}"
        self.address = address

    def __enter__(self):
        made = subprocess.run([program("ip"), "netns", "add", self.name], capture_output=True)
        if made.returncode:
            pytest.skip(f"Network namespaces cannot be made here: {made.stderr.decode().strip()}")
        return self

    def __exit__(self, *_):
        subprocess.run([program("ip"), "netns", "delete", self.name], check=True)

    def ip(self, words):
        subprocess.run([program("ip"), "-netns", self.name, *words.split()], check=True)

    def admit_only(self, *ports):
        """Drop every connection from the wire, except to these ports."""
        opened = "".join(f"tcp dport {port} accept;" for port in ports)
        rules = f"""table inet guard {{ chain input {{
            type filter hook input priority 0; policy drop;
            iif lo accept; ct state established,related accept; {opened}
        }}; }}"""
        inside = [program("ip"), "netns", "exec", self.name]
        subprocess.run([*inside, program("nft"), "-f", "-"], input=rules.encode(), check=True)

    @contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread now makes are in this network."""
        with (
            Path("/proc/thread-self/ns/net").open() as before,
            Path("/var/run/netns", self.name).open() as own,
        ):
            _move_to(own)
            try:
                yield
            finally:
                _move_to(before)


def _move_to(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(os.strerror(ctypes.get_errno()))


@contextmanager
def two_networks():
    program("nft")
    with ExitStack() as stack:
        pair = [stack.enter_context(Network(f"10.77.0.{number}")) for number in (1, 2)]
        pair[0].ip(f"link add wire type veth peer name wire netns {pair[1].name}")
        for network in pair:
            network.ip(f"address add {network.address}/24 dev wire")
            network.ip("link set lo up")
            network.ip("link set wire up")
        yield pair
