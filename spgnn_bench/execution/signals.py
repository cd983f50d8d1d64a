"""Holding back the signals that end a process until training can be checkpointed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# SLURM warns of a time limit with whichever user signal the job asked for.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that gains each signal that arrives. A second Ctrl-C is not held back."""
    arrived: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in arrived:
            raise KeyboardInterrupt
        arrived.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if in_main and hasattr(signal, name)]
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield arrived
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
