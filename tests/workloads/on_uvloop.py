"""The jobs that share processes, on a loop that is not asyncio's own."""

import asyncio

import uvloop

from tests.workloads.sharing import wait  # noqa: F401

asyncio.set_event_loop(uvloop.new_event_loop())
