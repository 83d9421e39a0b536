"""Jobs that do what a worker has to cope with."""

import asyncio
import contextlib
import ctypes
import io
import logging
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from shunter import Fail, File, Retry, current, job
from shunter.sdk import alarms

MIB = 1024 * 1024
_kept = []


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


def fill(mebibytes):
    return b"x" * (mebibytes * MIB)


def start_daemon(folder):
    """A process that leaves its session and its parent, and ignores SIGTERM."""
    script = 'trap "" TERM; echo $$ > "$0.new"; mv "$0.new" "$0"; exec sleep 600'
    subprocess.run(["sh", "-c", 'setsid sh -c "$0" "$1" &', script, f"{folder}/daemon"], check=True)
    wait_for(f"{folder}/daemon")


@job
def echo(value: object = None):
    return value


@job
def hold(folder: str, name: str = "job", mebibytes: int = 0):
    """Runs until the file `go` appears, and marks its start and its end."""
    ballast = fill(mebibytes)
    with Path(folder, f"{name}.started").open("a") as marks:
        marks.write(f"{os.getpid()}\n")
    try:
        wait_for(f"{folder}/go")
    finally:
        Path(folder, f"{name}.ended").touch()
    return {"pid": os.getpid(), "gpus": current.gpus, "ballast": len(ballast)} | {
        "visible": os.environ.get("CUDA_VISIBLE_DEVICES")
    }


@job
def sprawl(folder: str, stubborn: bool = False):
    start_daemon(folder)
    while stubborn:
        with contextlib.suppress(BaseException):
            hold(folder)
    hold(folder)


@job
def spin(folder: str, name: str, with_daemon: bool = False):
    """Uses a CPU until the file `name.go` appears. So does the daemon, outside its session."""
    if with_daemon:
        script = 'echo $$ > "$0"; while :; do :; done'
        subprocess.run(["sh", "-c", 'setsid sh -c "$0" "$1" &', script, f"{folder}/daemon"])
    Path(folder, f"{name}.started").write_text(f"{os.getpid()}\n")
    try:
        while not Path(folder, f"{name}.go").exists():
            pass
    finally:
        Path(folder, f"{name}.ended").touch()


@job
def spin_until_alarm(folder: str, name: str, seconds: float):
    with alarms.raising(TimeoutError, after=seconds):
        spin(folder, name)


@job
def leave_a_daemon(folder: str):
    start_daemon(folder)


@job
def allocate(mebibytes: int, seconds: float = 0.0, how: str = "here"):
    started = time.monotonic()
    if how == "subprocess":
        code = f"import time; b = b'x' * {mebibytes * MIB}; time.sleep({seconds})"
        subprocess.run([sys.executable, "-S", "-c", code], check=True)
    else:
        ballast = fill(mebibytes)
        if how == "leak":
            _kept.append(ballast)
        if how == "forks":
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(time.sleep, [seconds] * 3)
        else:
            time.sleep(seconds)
    return {"pid": os.getpid(), "started": started, "ended": time.monotonic()}


@job
def read_mapped(path: str):
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        pages.find(b"absent")
        time.sleep(0.5)


@job
def burn(seconds: float):
    code = f"import time\nwhile time.process_time() < {seconds}: pass"
    subprocess.run([sys.executable, "-S", "-c", code], check=True)


@job
def act(what: str = "", text: str = "", folder: str = ""):
    """One type for many behaviours, so that they can share a pack."""
    match what:
        case "print":
            print(text, end="")
        case "log":
            logging.getLogger("shop").info(text)
        case "subprocess":
            subprocess.run(["echo", text], check=True)
        case "c":
            ctypes.CDLL(None).printf(b"%s", text.encode())
        case "binary":
            os.write(2, b"a\0b\xff")
        case "flood":
            for line in range(100 * 1024):
                print(f"{line:>1023}")
        case "raise":
            raise ValueError(text)
        case "abandon_a_thread":
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            raise ValueError(os.getpid())
        case "memory_error":
            bytes(1 << 60)
        case "fail":
            raise Fail(text)
        case "retry":
            raise Retry(text, after="2m")
        case "exit":
            sys.exit(3)
        case "hard_exit":
            os._exit(4)
        case "segfault":
            ctypes.string_at(0)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "close":
            sys.stdout.close()
        case "rewrap":
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
            print(text, end="")
        case "reconfigure":
            sys.stdout.reconfigure(encoding="utf-8")
        case "capture":
            sys.stdout = io.StringIO()
        case "chdir":
            os.chdir(folder)
        case "getcwd":
            return str(Path.cwd())
        case "alarm":
            return signal.alarm(600)
        case "fork":
            if pid := os.fork():
                os.waitpid(pid, 0)
        case "unstorable":
            return object()
        case "large":
            return "x" * int(text)
        case "leak":
            _kept.append(fill(1))
        case "hold":
            print(text)
            current.progress(0.5, "half way")
            hold(folder)
    return os.getpid()


@job
def use_pool(method: str):
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context(method)) as pool:
        return sum(pool.map(abs, range(-4, 0)))


@job
async def use_asyncio(folder: str = ""):
    try:
        await asyncio.sleep(600 if folder else 0)
    finally:
        if folder:
            Path(folder, "job.ended").touch()
    return await asyncio.to_thread(lambda: current.id)


@job
def submit_from_a_thread(then_fail: bool = False):
    thread = threading.Thread(target=echo.submit, kwargs={"value": current.id})
    thread.start()
    thread.join()
    if then_fail:
        raise ValueError("after submitting")


@job
def look_around():
    return {"modules": list(sys.modules), "environment": dict(os.environ), "pid": os.getpid()}


@job
def fork_and_wait(code: int | str | None = None, error: str = ""):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    print("forked", end=" ")
    if error:
        raise ValueError(error)
    sys.exit(code)


@job
def make_a_file_in_a_pool(folder: str):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        made = pool.submit(File.new, "part.txt", "kept").result()
    hold(folder)
    return made.read_text()
