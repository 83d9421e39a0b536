from shunter import current, job


@job(name="item")
def item(number: int, fail: bool = False) -> int:
    if fail:
        raise ValueError(number)
    return number


@job(name="total")
def total() -> int:
    return sum(parent.result for parent in current.parents)


@job(name="spawn")
def spawn(count: int, singly: bool) -> None:
    if singly:
        for number in range(count):
            item.submit(number=number)
    else:
        item.submit_many({"number": number} for number in range(count))
