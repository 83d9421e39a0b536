"""Finding the server programs: the machine's own, else builds from conda-forge."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from shunter_site.local import conda_forge

OLDEST_POSTGRES = 15  # The migrations need no less.

# Packages keep the real programs off PATH. What Debian puts there are wrappers for its own service.
_POSTGRES_PATTERNS = (
    "usr/lib/postgresql/*/bin/postgres",
    "usr/pgsql-*/bin/postgres",
    "opt/homebrew/opt/postgresql@*/bin/postgres",
    "usr/local/opt/postgresql@*/bin/postgres",
)
_RABBITMQ_PATTERNS = ("usr/lib/rabbitmq/bin/rabbitmq-server",)


def find_postgres(major: int | None = None) -> Path | None:
    """The folder of Postgres's programs: of this major version, else of the newest at hand."""
    found = {
        _major_version(program): program.parent
        for program in _on_this_machine("postgres", _POSTGRES_PATTERNS)
        if program.with_name("initdb").exists()
    }
    if major is None:
        usable = [version for version in found if version >= OLDEST_POSTGRES]
        major = max(usable, default=conda_forge.POSTGRES_MAJOR)
    if major not in found and major == conda_forge.POSTGRES_MAJOR:
        return conda_forge.programs()
    return found.get(major)


def find_rabbitmq() -> tuple[Path, Path]:
    """The folders of RabbitMQ's libraries and of the Erlang programs that run them."""
    for erlang in _on_this_machine("erl", ()):
        for script in _on_this_machine("rabbitmq-server", _RABBITMQ_PATTERNS):
            if (libraries := _libraries_of(script)).is_dir():
                return libraries, erlang.parent
    folder = conda_forge.programs()
    return _libraries_of(folder / "rabbitmq-server"), (folder / "erl").resolve().parent


def _libraries_of(rabbitmq_script: Path) -> Path:
    return rabbitmq_script.resolve().parent.parent / "plugins"


def _on_this_machine(name: str, patterns: tuple[str, ...]) -> Iterator[Path]:
    if os.environ.get("SHUNTER_SERVERS") == "conda-forge":
        return
    for pattern in patterns:
        yield from Path("/").glob(pattern)
    if on_path := shutil.which(name):
        yield Path(on_path).resolve()


def _major_version(postgres: Path) -> int:
    banner = subprocess.run([postgres, "--version"], capture_output=True, text=True).stdout
    number = re.search(r"\d+", banner)
    return int(number[0]) if number else 0
