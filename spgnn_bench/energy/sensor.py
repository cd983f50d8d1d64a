"""What the meter needs from a sensor and from a clock."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class NoSensorError(Exception):
    """A sensor cannot be used here. The message is the reason."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class Health(NamedTuple):
    """What may spoil a reading, at one moment."""

    throttled: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    compute_pids: frozenset[int] | None = None
    temperature_c: float | None = None


class Sensor:
    """A source of energy readings. A query that fails returns None, and never raises."""

    tick_s = 0.1
    """How often the counter moves."""
    limit_w: float | None = None
    has_power = False
    lost = False

    def counter_j(self) -> float | None:
        raise NotImplementedError

    def power_w(self) -> float | None:
        return None

    def health(self, thorough: bool) -> Health:
        """`thorough` asks for the slower queries too."""
        return Health()

    def facts(self) -> dict[str, str | float | None]:
        return {}


class Clock:
    """Real time. Tests put a scripted clock in its place."""

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @contextmanager
    def every(self, seconds: float, action: Callable[[], object]) -> Iterator[None]:
        """Repeat `action` in the background while the block runs."""
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(seconds):
                action()

        thread = threading.Thread(target=repeat, name="energy sampler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
