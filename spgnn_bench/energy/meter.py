"""The meter: every sensor that answers, read over windows of time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spgnn_bench.energy.nvml import NvmlSensor
from spgnn_bench.energy.rapl import RaplSensor
from spgnn_bench.energy.sensor import Clock, NoSensorError, Sensor
from spgnn_bench.energy.tally import Tally
from spgnn_bench.errors import BenchError
from spgnn_bench.store.records import Reading, SensorKind, Window

# About 10 Hz, but out of step with the cards' own 100 ms cycle.
SAMPLE_EVERY_S = 0.09


class Meter:
    def __init__(
        self,
        card_uuid: str | None,
        synchronize: Callable[[], None] = lambda: None,
        clock: Clock | None = None,
    ) -> None:
        """`synchronize` waits for the device to finish the work that it has been given."""
        self.synchronize, self.clock = synchronize, clock or Clock()
        self.source: SensorKind = "gpu" if card_uuid else "cpu"
        self.sensors: dict[SensorKind, Sensor] = {}
        self.absent: dict[SensorKind, NoSensorError] = {}
        if card_uuid:
            self._open("gpu", lambda: NvmlSensor(card_uuid))
        self._open("cpu", lambda: RaplSensor("package"))
        self._open("dram", lambda: RaplSensor("dram"))

    def _open(self, source: SensorKind, open_sensor: Callable[[], Sensor]) -> None:
        try:
            self.sensors[source] = open_sensor()
        except NoSensorError as error:
            self.absent[source] = error

    @property
    def main_sensor(self) -> Sensor | None:
        """The sensor of the device that does the work."""
        return self.sensors.get(self.source)

    def require_card(self) -> None:
        if self.main_sensor and self.main_sensor.lost:
            raise BenchError(
                "The GPU has been lost. Earlier results are kept. "
                "Restart the machine, then repeat the command."
            )

    @contextmanager
    def window(self) -> Iterator[Callable[[], Window]]:
        """Sample while the block runs. Call what it yields for the window so far."""
        tallies = {source: Tally(sensor) for source, sensor in self.sensors.items()}
        lock = threading.RLock()

        def sample(last: bool = False) -> float:
            with lock:
                now_s = self.clock.now()
                for tally in tallies.values():
                    tally.sample(now_s, last)
                return now_s

        def so_far() -> Window:
            self.synchronize()
            with lock:
                seconds = sample(last=True) - start_s
                readings = {source: tally.reading() for source, tally in tallies.items()}
            if not self.main_sensor:
                readings[self.source] = Reading(reason=str(self.absent[self.source]))
            return Window(seconds=seconds, readings=readings)

        self.synchronize()
        start_s = sample()
        with self.clock.every(SAMPLE_EVERY_S, sample):
            yield so_far
