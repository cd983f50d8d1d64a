"""Progress and messages on standard error; tables on standard output."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spgnn_bench.observer import Observer, duration
from spgnn_bench.report.document import Chapter
from spgnn_bench.report.formats import printable, terminal

# Where there is no terminal to redraw, progress is a line this often.
LOG_EVERY_S = 15


class Display(Observer):
    def __init__(self) -> None:
        self._doing: dict[str, str] = {}

    def say(self, text: str) -> None:
        sys.stderr.write(f"{printable(text)}\n")

    def doing(self, key: str, text: str | None) -> None:
        if text is None:
            self._doing.pop(key, None)
        else:
            self._doing[key] = printable(text)

    @contextmanager
    def task(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            yield self._logger(title, total)
            return
        from rich import progress
        from rich.console import Console, Group
        from rich.live import Live
        from rich.text import Text

        bar = progress.Progress(
            progress.TextColumn(title, markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            speed_estimate_period=600,
        )
        task = bar.add_task(title, total=total)
        with Live(
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            get_renderable=lambda: Group(*map(Text, [*self._doing.values()]), bar),
        ):
            yield lambda amount: bar.advance(task, amount)

    def _logger(self, title: str, total: int | None) -> Callable[[int], None]:
        lock = threading.Lock()
        done = done_then = 0
        then_s = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done, done_then, then_s
            with lock:
                done += amount
                if (
                    (waited_s := time.monotonic() - then_s) >= LOG_EVERY_S
                    and total
                    and done > done_then
                ):
                    left_s = waited_s * max(total - done, 0) / (done - done_then)
                    self.say(f"{title}: {min(done / total, 1):.0%}, about {duration(left_s)} left")
                    for text in [*self._doing.values()]:
                        self.say(f"  {text}")
                    done_then, then_s = done, time.monotonic()

        return advance


def screen() -> terminal.Screen:
    colour = (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return terminal.Screen(max(shutil.get_terminal_size().columns, 40), colour)


def show(chapters: Sequence[Chapter]) -> None:
    print(terminal.render(chapters, screen()), end="")
