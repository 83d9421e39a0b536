"""Jobs that leave something in their process, or change it."""

import asyncio
import atexit
import decimal
import gzip
import logging
import logging.handlers
import multiprocessing
import os
import queue
import resource
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing import shared_memory
from pathlib import Path

from shunter import ShunterError, current, job
from tests.workloads.supervised import echo, fill, hold, wait_for

_kept = []


def numbered(number):
    @job(name=f"{__name__}.change_{number}")
    def change():
        seen = [str(decimal.Decimal("1234.56") * 1), os.environ.get("TENANT")]
        decimal.getcontext().prec, os.environ["TENANT"] = 3, "north"
        return seen

    return change


CHANGERS = [numbered(number) for number in range(40)]


def speak(folder):
    """Says a secret in every way, and notes whether it could submit a job."""
    print("secret", flush=True)
    os.write(1, b"untraceable")
    current.checkpoint("secret")
    try:
        echo.submit()
    except ShunterError as error:
        Path(folder, "refused").write_text(str(error))
    Path(folder, "spoken").touch()


def speak_later(folder):
    wait_for(f"{folder}/go")
    speak(folder)


def speak_when_idle(folder):
    """As a thread does that gathers items, and flushes them after a quiet spell."""
    while not Path(folder, "go").exists():
        with suppress(queue.Empty):
            queue.Queue().get(timeout=0.2)
    speak(folder)


@cache
def serve(handler):
    """Starts a daemon thread that has none of this module's code on its stack."""
    server = socketserver.TCPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


@cache
def thread_pool():
    return ThreadPoolExecutor(2)


@job
async def leave(folder: str, how: str = ""):
    """Leaves something waiting. Without `how`, it lets that go on, and waits for it."""

    async def later():
        while not Path(folder, "go").exists():
            await asyncio.sleep(0.01)
        speak(folder)

    match how:
        case "thread":
            threading.Thread(target=speak_later, args=[folder], daemon=True).start()
        case "awaited thread":
            threading.Thread(target=speak_later, args=[folder]).start()
        case "library":
            Path(folder, "port").write_text(str(serve(lambda *_: speak(folder))))
        case "batcher":
            threading.Thread(target=speak_when_idle, args=[folder], daemon=True).start()
            await asyncio.sleep(0.05)
        case "timer":
            timer = threading.Timer(0.5, speak_later, [folder])
            timer.daemon = True
            timer.start()
        case "pool":
            thread_pool().submit(speak_later, folder)
        case "task":
            _kept.append(asyncio.create_task(later()))
        case "callback":
            asyncio.get_running_loop().call_later(0.5, speak_later, folder)
        case _:
            Path(folder, "go").touch()
            if (port := Path(folder, "port")).exists():
                socket.create_connection(("127.0.0.1", int(port.read_text()))).close()
            while not Path(folder, "spoken").exists():
                await asyncio.sleep(0.01)
    return os.getpid()


@cache
def log_listener():
    records = queue.SimpleQueue()
    logging.handlers.QueueListener(records, logging.StreamHandler()).start()
    logger = logging.Logger("queued")
    logger.addHandler(logging.handlers.QueueHandler(records))
    return logger


@job
def use_cached_threads():
    def in_the_pool():
        print("pool", current.id, flush=True)
        echo.submit(current.id)

    serve(socketserver.BaseRequestHandler)
    thread_pool().submit(in_the_pool).result()
    for line in range(200):
        log_listener().error("%s %s", line, current.id)
    return os.getpid()


@cache
def heartbeat():
    threading.Thread(target=wait_for, args=["/never"], daemon=True).start()


@job
def use_a_client():
    heartbeat()
    return os.getpid()


@cache
def records(folder):
    atexit.register(Path(folder, "atexit").touch)
    return Path(folder, "plain").open("w"), gzip.open(f"{folder}/packed", "wt")


@job
def note(folder: str, then: str = ""):
    for file in records(folder):
        file.write("row\n")
    if then:
        threading.Thread(target=time.sleep, args=[600]).start()
    if then == "hang":
        atexit.register(time.sleep, 600)
    if then == "hold":
        hold(folder)
    elif then:
        raise ValueError(os.getpid())


@job
def share_memory(folder: str):
    Path(folder, "name").write_text(shared_memory.SharedMemory(create=True, size=1).name)
    hold(folder)


@job
def damage(how: str = "", fail: bool = False):
    match how:
        case "close_all":
            os.closerange(0, 1024)
        case "reuse":
            os.closerange(3, 1024)
            _kept.extend(os.pipe() for _ in range(10))
        case "close_stdout":
            os.close(1)
        case "limit_files":
            resource.setrlimit(resource.RLIMIT_NOFILE, (4, 4))
        case "limit_size":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        case "limit_memory":
            resource.setrlimit(resource.RLIMIT_AS, (1, 1))
        case "leak_files":
            while True:
                _kept.append(os.dup(0))
        case _:
            print("fine", end="", flush=True)
            subprocess.run(["true"], check=True)
    if fail:
        raise ValueError("its own error")


@job
def outlive_a_daemon():
    """Whether the job is given the daemon as a child. It returns once no zombie is left."""
    started = subprocess.run(["sh", "-c", "true & echo $!"], check=True, capture_output=True)
    while Path(f"/proc/{int(started.stdout)}").exists():
        time.sleep(0.01)
    try:
        return os.wait()
    except ChildProcessError:
        return None


@cache
def model(name):
    return fill(40)


@job
def predict(name: str):
    model(name)
    return os.getpid()


@job
def see_arguments():
    return sys.argv[1:]


def submit_one():
    echo.submit()


@job
def submit_from_a_helper(method: str):
    if method == "program":
        code = f"import {__name__} as jobs; jobs.submit_one()"
        raise ValueError(subprocess.run([sys.executable, "-c", code], capture_output=True).stderr)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context(method)) as pool:
        pool.submit(submit_one).result()


@job
def count_threads():
    import numpy  # noqa: F401
    import threadpoolctl

    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
