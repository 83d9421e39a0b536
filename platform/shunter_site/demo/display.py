"""What the demo prints. Off a terminal, each live line appears once, when it is final."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from shunter.parsing.units import format_bytes, format_duration
from shunter_scheduler.policies import POLICY_SUMMARIES
from shunter_scheduler.simulation.measures import ON_TIME, Record, measure
from shunter_site.demo.load import SORTS, Arrival

_UNEVEN = 1.25  # times as long for the same work

# The rows of the comparison, each with the measure by which the least is the best.
_ROWS = {
    "Deadlines missed": "deadline_misses",
    "Mean wait": "mean_wait",
    "Mean wait, by priority": "weighted_wait",
    "Longest wait": "longest_wait",
    "CPU utilisation": None,
}
_NEXT = {
    "shunter up MODULE": "run your own @job functions, with the web site",
    "shunter submit TYPE": "start one of them; `shunter why ID` says why it waits",
    "shunter simulate": "replay your own history under another policy or fleet",
}


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._met, self._missed, self._open = "ox." if self._console.options.ascii_only else "●✗·"

    def open(self) -> None:
        self._console.print("\n[bold]Shunter demo[/]: the same real jobs under three policies\n")
        self.say("Starting a throwaway Postgres, RabbitMQ, dispatcher and worker ...")

    def say(self, text: str) -> None:
        self._console.print(text, style="dim")

    def describe(self, arrivals: Sequence[Arrival], cpus: int) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right")
        counts = Counter(arrival.type for arrival in arrivals)
        for name, sort in SORTS.items():
            length = fmean(arrival.length for arrival in arrivals if arrival.type == name)
            due = sort.deadline and f"due {format_duration(sort.deadline)} after it arrives"
            table.add_row(
                str(counts[name]),
                f"[cyan]{name}",
                f"about {format_bytes(length)} each",
                f"priority {sort.priorities[0]} to {sort.priorities[-1]}",
                due or "in two bursts",
            )
        self._section(
            f"{len(arrivals)} jobs on {cpus} CPU{'s' * (cpus > 1)}, "
            "all reading the text of Python's standard library",
            table,
        )
        key = f"[green]{self._met}[/] a report on time  [red]{self._missed}[/] a late one"
        self._console.print(f"\n[bold]Running them under each policy[/]   {key}")

    @contextmanager
    def round(
        self, label: str, arrivals: Sequence[Arrival]
    ) -> Iterator[Callable[[list[Record]], None]]:
        deadlines = sum(SORTS[arrival.type].deadline is not None for arrival in arrivals)

        def line(ended: list[Record]) -> RenderableType:
            marks = Text()
            for record in ended:
                if record.deadline is not None:
                    late = record.end - record.deadline > ON_TIME
                    marks.append(*(self._missed, "red") if late else (self._met, "green"))
            marks.append(self._open * (deadlines - len(marks)), "dim")
            row = Table.grid(padding=(0, 2))
            bar = ProgressBar(len(arrivals), len(ended), width=20, complete_style="cyan")
            row.add_row(f"{label:<8}", bar, f"{len(ended):>3}/{len(arrivals)}", marks)
            return Padding.indent(row, 2)

        live = Live(line([]), console=self._console, auto_refresh=False)
        with live:
            yield lambda ended: live.update(line(ended), refresh=True)
        if not self._console.is_terminal:
            self._console.line()

    def compare(self, rounds: Mapping[str, list[Record]], cpus: int) -> None:
        measures = [measure(records, cpus) for records in rounds.values()]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column()
        for policy in rounds:
            table.add_column(policy, justify="right", min_width=10)
        for label, field in _ROWS.items():
            cells = [each.readable()[label] for each in measures]
            values = [getattr(each, field) for each in measures] if field else []
            best = cells[values.index(min(values))] if values else None
            table.add_row(label, *(Text(c, "bold green" if c == best else "") for c in cells))
        self._section("As measured, with the same arrivals and the same learned estimates", table)
        self._console.line()
        for policy in rounds:
            self.say(f"  {policy:<10}{POLICY_SUMMARIES[policy]}")
        busy = [sum(each.end - each.start for each in records) for records in rounds.values()]
        if max(busy) > _UNEVEN * min(busy):
            self._console.print(
                f"\nThe same work took {max(busy) / min(busy) - 1:.0%} longer in one round than in "
                "another, so something else was using this machine. Run it again when it is idle.",
                style="yellow",
            )

    def close(self) -> None:
        table = Table.grid(padding=(0, 2))
        for command, purpose in _NEXT.items():
            table.add_row(f"[cyan]{command}", purpose)
        self._section("Try next (in a clone, `./run` stands for `shunter`)", table)
        self._console.line()

    def _section(self, title: str, body: RenderableType) -> None:
        self._console.print(f"\n[bold]{title}")
        self._console.print(Padding.indent(body, 2))
