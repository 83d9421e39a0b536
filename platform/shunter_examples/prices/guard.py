"""Keeps users' URLs away from the worker's own machine and network."""

import os
import socket
from ipaddress import ip_address, ip_network

from shunter import Fail

ALLOWED = "PRICES_ALLOWED_NETWORKS"

# `is_global` passes these in some or all versions of Python.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "2002::/16", "fec0::/10")]


def addresses_of(host: str) -> list[str]:
    """Connect to these, never to the name: a second look-up may give another answer."""
    addresses = resolve(host)
    if not all(map(is_allowed, addresses)):
        raise Fail(f"{host} has a private address. An operator can list its network in {ALLOWED}.")
    return addresses


def resolve(host: str) -> list[str]:
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise ConnectionError(f"Cannot find {host}: {error.strerror}.") from None
    return [str(address[0]) for *_, address in answers]


def is_allowed(text: str) -> bool:
    address = ip_address(text)
    try:
        listed = list(map(ip_network, os.environ.get(ALLOWED, "").replace(",", " ").split()))
    except ValueError as error:
        raise Fail(f"The worker's {ALLOWED} takes networks such as 10.1.0.0/16: {error}.") from None
    if any(address in network for network in listed):
        return True
    # Reserved IPv6 addresses include the forms that wrap an IPv4 address.
    special = address.is_multicast or address.is_reserved
    return address.is_global and not special and not any(address in each for each in _NOT_PUBLIC)
