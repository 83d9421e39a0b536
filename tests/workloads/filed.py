"""Job types for files of jobs."""

from datetime import date

from shunter import Fail, File, job


@job(name="filed.product", public=True)
def product(
    sku: str,
    name: str = "unnamed",
    count: int = 1,
    price: float = 0,
    day: date | None = None,
    active: bool = True,
) -> dict:
    if count < 0:
        raise Fail("=nothing in stock")
    return {"total": count * price, "sku": sku}


@job(name="filed.place", public=True)
def place(state: str, size: str = "M", tags: list[str] | None = None) -> str:
    return state


@job(name="filed.secret")
def secret(word: str) -> None:
    pass


@job(name="filed.translate", public=True)
def translate(text: File, language: str = "en", glossary: File | None = None) -> File:
    return File.new(f"{language}.txt", text.read_bytes().upper())
