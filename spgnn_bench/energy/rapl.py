"""A CPU's energy, from Linux's RAPL counters. They count every process on the socket."""

from pathlib import Path
from typing import Literal

from spgnn_bench.energy.sensor import NoSensorError, Sensor

# AMD's counters are here too. intel-rapl-mmio, beside it, would repeat a package.
POWERCAP = Path("/sys/class/powercap/intel-rapl")


class RaplSensor(Sensor):
    """Sums the zones of one kind. `psys` holds the packages, which hold `core` and `uncore`."""

    def __init__(self, kind: Literal["package", "dram"]) -> None:
        depth = "intel-rapl:*" if kind == "package" else "intel-rapl:*/intel-rapl:*"
        try:
            names = sorted(POWERCAP.glob(f"{depth}/name"))
            self._zones = [name.parent for name in names if name.read_text().startswith(kind)]
            self._ranges_uj = self._read("max_energy_range_uj")
            self._last_uj = self._read("energy_uj")
        except (OSError, ValueError) as error:
            # One level up, the zones and their subzones, such as DRAM, are all linked side by side.
            raise NoSensorError(
                "the RAPL counters are not readable; by default only root may read them",
                f"Ask an administrator for: chmod o+r {POWERCAP.parent}/intel-rapl:*/energy_uj",
            ) from error
        if not self._zones:
            raise NoSensorError(
                "this machine shows no RAPL counters",
                "They need Linux on an Intel or AMD CPU, outside a virtual machine or container.",
            )
        self._total_uj = 0

    def _read(self, file: str) -> list[int]:
        return [int((zone / file).read_text()) for zone in self._zones]

    def counter_j(self) -> float | None:
        """Return the joules since opening. A counter wraps within minutes, so ask often."""
        try:
            now_uj = self._read("energy_uj")
        except (OSError, ValueError):
            return None
        for now, last, span in zip(now_uj, self._last_uj, self._ranges_uj, strict=True):
            self._total_uj += now - last + (span if now < last else 0)
        self._last_uj = now_uj
        return self._total_uj / 1e6
