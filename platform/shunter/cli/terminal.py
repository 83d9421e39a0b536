"""Print for people and for programs. Whatever users wrote cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from shunter.parsing.wording import UNSAFE, harmless

_COLOURS = {
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "rejected": "red",
    "cancelled": "yellow",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def one_line(text: str) -> str:
    return harmless(re.sub(r"[\n\t]+", " ", text.replace("\r\n", "\n")))


def print_json(value: object) -> None:
    is_unicode = "utf" in (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
    text = json.dumps(value, indent=2, ensure_ascii=not is_unicode)
    click.echo(UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[-1] = 0
    for number, line in enumerate(lines):
        cells = (
            click.style(cell.ljust(width), bold=number == 0 or None, fg=_COLOURS.get(cell))
            for cell, width in zip(line, widths, strict=True)
        )
        click.echo("  ".join(cells))


def print_fields(fields: dict[str, object]) -> None:
    """One line for each field that has a value."""
    shown = {name: _cell(value) for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, shown), default=0)
    for name, text in shown.items():
        label = click.style(name.ljust(width), dim=True)
        click.echo(f"{label}  {click.style(text, fg=_COLOURS.get(text))}")


def local_time(moment: str | None) -> str | None:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S %Z}" if moment else None


def _cell(value: object) -> str:
    return "-" if value in (None, "") else one_line(str(value))
