import os
import signal
import sys
import tempfile
from pathlib import Path

import click

_POLICIES = ("fifo", "priority", "smart")
_MOST_CPUS = 4  # more would only add jobs
_INTERRUPTED = 130
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
def demo() -> None:
    """Run the same real jobs under three policies, and compare.

    It takes under a minute, on an instance of its own that it removes afterwards.
    """
    # Whatever this shell is set up for, the demo keeps away from it.
    for name in [name for name in os.environ if name.startswith(("SHUNTER_", "DJANGO_"))]:
        if name != "SHUNTER_SERVERS":
            del os.environ[name]
    for number in _ENDING_SIGNALS:
        signal.signal(number, _interrupt)
    sys.unraisablehook = _interrupt_again
    try:
        with tempfile.TemporaryDirectory(prefix="shunter-demo-") as home:
            _run(Path(home))
    except KeyboardInterrupt:
        click.echo("\nStopped. Nothing is left behind.", err=True)
        sys.exit(_INTERRUPTED)


def _interrupt(*_: object) -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)  # or a second Ctrl-C would cut the clearing up short
    raise KeyboardInterrupt


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised where none can be, as in a finalizer."""
    if lost.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGALRM, _interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
    else:
        sys.__unraisablehook__(lost)


def _run(home: Path) -> None:
    from shunter import logs
    from shunter.errors import Unavailable
    from shunter.worker.machine import cores, usable_cpus
    from shunter_site.demo import load, work
    from shunter_site.demo.display import Display
    from shunter_site.local.instance import LocalInstance
    from shunter_site.startup import setup_django

    if not work.FILES:
        raise Unavailable(f"The demo reads Python's own source, and {work.LIBRARY} has none.")
    logs.configure()
    display = Display()
    display.open()
    cpus = max(1, min(int(usable_cpus()), _MOST_CPUS))
    # Slots alone bound the worker, so every policy gets the same room whatever else runs here.
    worker = [work.__name__, f"--slots={cpus}", f"--cpus={cpus + len(cores())}"]
    with LocalInstance(home, worker=worker, flower=False) as instance:
        os.environ.update(instance.env)
        setup_django()
        from shunter_site.demo import rounds

        rounds.await_worker()
        display.say("Timing a few jobs, to size the load and for Shunter to learn from ...")
        rounds.play(load.practice(load.sample_speeds(), cpus), lambda _: None)
        arrivals, knowledge = load.plan(rounds.measured_speeds(), cpus), rounds.learned()
        display.describe(arrivals, cpus)
        records = {}
        for policy in _POLICIES:
            with display.round(policy, arrivals) as watch:
                rounds.start_afresh(policy, knowledge)
                records[policy] = rounds.play(arrivals, watch)
        display.compare(records, cpus)
        display.close()
