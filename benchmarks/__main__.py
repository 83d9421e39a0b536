"""`./run bench NAME` runs the click command `command` of the module or package NAME here."""

import importlib
import pkgutil
import signal
from pathlib import Path

import click


class Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules([str(Path(__file__).parent)])
        return [module.name for module in modules if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"benchmarks.{cmd_name}"), "command", None)


@click.command(cls=Benchmarks)
def main() -> None:
    """Measure Shunter. Figures are true only on a machine that does nothing else meanwhile."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are cleared away


if __name__ == "__main__":
    main(prog_name="./run bench")
