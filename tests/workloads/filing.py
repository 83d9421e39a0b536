"""Jobs that take, return and pass on files."""

import hashlib
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from pydantic import BaseModel

from shunter import File, current, job
from shunter.sdk import context


class Scan(BaseModel):
    title: str
    pages: list[File]


@dataclass
class Letter:
    body: File


@job(public=True)
def shout(text: File) -> File:
    return File.new(f"loud-{text.name}", text.read_bytes().upper())


@job(public=True, size="texts")
def gather(
    texts: list[File], extra: File | None = None, scan: Scan | None = None, note: str = ""
) -> dict:
    found = [*texts, *([extra] if extra else []), *(scan.pages if scan else [])]
    whole = File.new("whole.txt", "".join(each.read_text() for each in found))
    return {"deep": [Letter(whole), Scan(title="given", pages=texts)]}


@job
def append(text: File) -> File:
    with text.open("a") as opened:
        opened.write("!")
    return text


@job
def digest(data: File) -> str:
    with data.open() as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


@job
def digest_in_pool(data: File) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(digest, data).result()


@job(public=True)
def pass_on(own: File) -> None:
    inherited = [parent.result for parent in current.parents]
    gather.submit(texts=[own, *inherited, File.new("new.txt", "new")])


@job(public=True)
def claim(id: str, name: str, size: int, how: str) -> object:
    """Name a file that was not given to this job."""
    reference = {"$file": id, "name": name, "size": size}
    if how == "read":
        return File.from_reference(reference).read_text()
    return reference if how == "return" else shout.submit(text=reference) and None


@job
def return_missing() -> File:
    return File("/no/such/report.csv")


@job(rerun_if_lost=False)
def hold(text: File, folder: Path, then: str = "return") -> File:
    """Say where the local copy is, and go on once `go` appears in the folder."""
    (folder / "draft").write_text(f"{text.path}\n{context.running().signature}")
    (folder / "draft").rename(folder / "holding")
    while not (folder / "go").exists():
        time.sleep(0.01)
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return shout(text)


@job
def fetch(data: File) -> int:
    return data.path.stat().st_size


@job
def rename(data: File) -> File:
    return File(data.path, "renamed")
