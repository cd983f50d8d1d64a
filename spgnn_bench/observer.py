"""How long work tells of its progress. This one keeps silent; the command line has its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Observer:
    def say(self, text: str) -> None:
        """Take one line of news."""

    def doing(self, key: str, text: str | None) -> None:
        """Hear, from any thread, how one part of a task stands now. None means that it is over."""

    @contextmanager
    def task(self, title: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Follow a piece of work. What it yields is called, from any thread, with each advance."""
        yield lambda _: None


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
