"""Progress on a terminal: what runs and waits now, under the lines of what has happened."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from taskberth.runs import events
from taskberth.runs.progress import PlainProgress
from taskberth.runs.wording import landing, printable, waiting_for
from taskberth.units import show_bytes, show_seconds

_MOST_ROWS = 12


class LiveProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._lines = PlainProgress(self._print)
        self._calls: dict[str, tuple[float, events.Waiting | events.Reserved]] = {}
        self._bars: dict[str, events.Progress] = {}
        self._finished = 0
        self._began = time.monotonic()
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
        )

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._live.start()
            case events.Waiting() | events.Reserved():
                self._calls[event.call] = time.monotonic(), event
            case events.Finished() | events.CallFailed():
                self._calls.pop(event.call, None)
                self._finished += isinstance(event, events.Finished)
            case events.Progress(finished=False):
                self._bars[event.activity] = event
            case events.Progress():
                self._bars.pop(event.activity, None)
            case events.Ended():
                self._live.stop()
        if isinstance(event, events.Waiting | events.Progress | events.CacheHit):
            self._lines.summary.add(event)  # shown below instead, as a line each would be a flood
        else:
            self._lines(event)

    def _print(self, line: str, is_warning: bool) -> None:
        self._console.print(Text(line, style="yellow" if is_warning else ""), soft_wrap=True)

    def _render(self) -> RenderableType:
        now = time.monotonic()
        calls = sorted(self._calls.copy().values(), key=lambda c: isinstance(c[1], events.Waiting))
        waiting = sum(isinstance(event, events.Waiting) for _, event in calls)
        rows = Table.grid(padding=(0, 2))
        for since, event in calls[:_MOST_ROWS]:
            if isinstance(event, events.Reserved):
                state = Text(printable(f"{show_seconds(now - since)} {landing(event)}"), "green")
            else:
                left = None if event.seconds_left is None else event.seconds_left - (now - since)
                state = Text(printable(waiting_for(event, left)), "yellow")
            rows.add_row(Text(printable(event.call)), state)
        bars = Table.grid(padding=(0, 2))
        for bar in self._bars.copy().values():
            amounts = f"{show_bytes(bar.done_bytes)} of {show_bytes(bar.total_bytes)}"
            drawn = ProgressBar(bar.total_bytes or None, bar.done_bytes, width=30)
            bars.add_row(Text(printable(bar.activity)), drawn, amounts if bar.total_bytes else "")
        totals = (
            f"{show_seconds(now - self._began)}: {len(calls) - waiting} running, "
            f"{waiting} waiting, {self._finished} finished, "
            f"{self._lines.summary.hits} from the cache"
        )
        return Group(Text(totals, "bold"), rows, bars)
