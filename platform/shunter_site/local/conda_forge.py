"""Postgres and RabbitMQ for a machine that has neither, installed once into the cache."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from shunter.errors import Unavailable
from shunter_site.local.files import locked

POSTGRES_MAJOR = 18
_PACKAGES = (f"postgresql={POSTGRES_MAJOR}", "rabbitmq-server=4")

logger = logging.getLogger(__name__)


def programs() -> Path:
    """The folder of both servers' programs."""
    prefix = _cache() / "-".join(_PACKAGES).replace("=", "-")
    finished = prefix / ".finished"
    if not finished.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.parent.chmod(0o755)  # Whatever the umask: see _cache.
        with locked(prefix.parent / "install.lock"):
            if not finished.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install(prefix)
                finished.touch()
    return prefix / "bin"


def _cache() -> Path:
    # Under root, Postgres runs as another user, who cannot enter root's home.
    if os.geteuid() == 0:
        return platformdirs.site_cache_path("shunter")
    return platformdirs.user_cache_path("shunter")


def _install(prefix: Path) -> None:
    logger.info("Installing Postgres and RabbitMQ from conda-forge into %s, once", prefix)
    installer = subprocess.run(
        [sys.executable, "-m", __name__, prefix], stdout=subprocess.PIPE, text=True, umask=0o022
    )
    if installer.returncode:
        raise Unavailable(
            f"Could not fetch Postgres and RabbitMQ from conda-forge ({installer.stdout.strip()}). "
            "Install them with `apt install postgresql rabbitmq-server` or `brew install "
            "postgresql@18 rabbitmq`, or set SHUNTER_DATABASE_URL and SHUNTER_BROKER_URL."
        )


async def _solve_and_install(prefix: str) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    # Rattler's threads can crash Python as it shuts down, so they get a process that skips that.
    try:
        asyncio.run(_solve_and_install(sys.argv[1]))
    except Exception as error:
        print(str(error).partition("\n")[0], flush=True)
        os._exit(1)
    os._exit(0)
