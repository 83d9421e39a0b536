"""Jobs that submit jobs."""

from pathlib import Path

from shunter import Fail, File, current, job


@job(name="branching.split")
def split(depth: int, broken: str = "") -> int:
    """Its leaves fail while the file `broken` exists."""
    if depth:
        split.submit(depth - 1, broken)
        split.submit_many([{"depth": depth - 1, "broken": broken}])
    elif broken and Path(broken).exists():
        raise Fail("broken")
    return depth


@job(name="branching.for_ever")
def for_ever() -> None:
    for_ever.submit()
    for_ever.submit()


@job(name="branching.page", unique="{site}/{number}", unique_for="1h")
def page(site: str, number: int, linked_from: int = -1) -> File:
    for link in (number, number * 2 % 13, (number + 1) % 13):
        page.submit(site, link, number)
    return File.new("page.txt", str(number))


@job(name="branching.read_pages")
def read_pages() -> list[int]:
    return sorted(int(parent.result.path.read_text()) for parent in current.parents)


@job(name="branching.crawl")
def crawl(site: str) -> None:
    read_pages.options(after=page.submit(site, 0).tree).submit()


@job(name="branching.gather")
def gather() -> list[int]:
    return [parent.result for parent in current.parents]


@job(name="branching.follow")
def follow(what: str) -> None:
    gather.options(after_finished=what).submit()


@job(name="branching.lay_out")
def lay_out(depth: int) -> None:
    """Its last descendant never ends."""
    lay_out.submit(depth - 1) if depth else stand_by.submit()


@job(name="branching.stand_by", durable=True)
def stand_by() -> None:
    current.wait_for("nothing")


@job(name="branching.give_up", durable=True)
def give_up() -> list[int]:
    tree = lay_out.submit(2).tree
    try:
        tree.wait(0.5)
    except TimeoutError:
        tree.cancel()
    counts = tree.wait()
    return [counts["cancelled"], counts["failed"]]


@job(name="branching.share", durable=True)
def share(site: str) -> list[bool]:
    first, second = page.submit(site, 0), page.submit(site, 0, linked_from=1)
    return [first.id == second.id, len(second.tree.results()) == 13]


@job(name="branching.square", unique="{salt}{number}")
def square(salt: str, number: int) -> int:
    return number**2


@job(name="branching.square_twice", durable=True)
def square_twice(salt: str) -> list[int]:
    return square.submit_many([{"salt": salt, "number": 2}] * 2).results()
