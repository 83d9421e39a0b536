"""Free TCP ports on loopback."""

import random
import socket
from contextlib import suppress

from shunter.errors import InvalidInput, Unavailable

LOOPBACK = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, one of which could otherwise
# take a server's port while it restarts.
_CANDIDATES = range(16_000, 32_000)
_handed_out: set[int] = set()


def free_port(preferred: int | None = None) -> int:
    candidates = random.SystemRandom().sample(_CANDIDATES, 100)
    candidates = [port for port in candidates if port not in _handed_out]
    for port in [preferred, *candidates] if preferred else candidates:
        with suppress(InvalidInput):
            _handed_out.add(require_free(port))
            return port
    raise Unavailable(f"Found no free port on {LOOPBACK}.")


def require_free(port: int, host: str = LOOPBACK) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InvalidInput(f"Cannot listen on {host}:{port}: {cause}. Choose another.") from None
    return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
