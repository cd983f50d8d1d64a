"""A GPU's energy, power and health. This is the only module that calls NVML."""

import os
from typing import Any

import pynvml

from spgnn_bench.energy.sensor import Health, NoSensorError, Sensor

# The second is what an old driver raises for a process list, and is no NVMLError.
_FAILURES = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)
_THROTTLES = {
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_POWER_CAP = 0x4
_POWER_SOURCES = {0: "mains", 1: "battery", 2: "undersized supply"}


class NvmlSensor(Sensor):
    has_power = True

    def __init__(self, uuid: str) -> None:
        """Open the card of this UUID, or none: an index may well name another card."""
        try:
            pynvml.nvmlInit()
        except _FAILURES as error:
            raise NoSensorError(
                f"NVML did not start ({error})",
                "Install the NVIDIA driver. In a container, expose it with --gpus all.",
            ) from error
        try:
            self._card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        except _FAILURES as error:
            raise NoSensorError(
                f"NVML does not know the card {uuid} ({error})",
                "A MIG slice or a virtual GPU has no sensor. Use a whole card.",
            ) from error
        self.uuid = self._ask("UUID") or uuid
        if self.uuid.startswith("MIG-") or (self._ask("MigMode") or [0])[0]:
            raise NoSensorError(
                "the card is divided by MIG, and its one sensor covers every slice",
                "Use a whole card, with MIG off.",
            )
        limit_mw = self._ask("EnforcedPowerLimit")
        self.limit_w = limit_mw / 1000 if limit_mw else None
        # The two power queries lag differently, so one sensor never mixes them.
        self._instant = self._instant_mw() is not None

    def _ask(self, *names: str, about: tuple[Any, ...] = ()) -> Any:
        """Return the answer of the first `nvmlDeviceGet<name>` that gives one, or None."""
        for name in names:
            query = getattr(pynvml, f"nvmlDeviceGet{name}")
            try:
                return query(self._card, *about)
            except _FAILURES as error:
                self.lost |= isinstance(error, pynvml.NVMLError_GpuIsLost)
        return None

    def _instant_mw(self) -> int | None:
        fields = self._ask("FieldValues", about=([pynvml.NVML_FI_DEV_POWER_INSTANT],))
        # The call can succeed while its field fails.
        if fields is None or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
            return None
        return int(fields[0].value.uiVal)

    def counter_j(self) -> float | None:
        energy_mj = self._ask("TotalEnergyConsumption")
        return None if energy_mj is None else energy_mj / 1000

    def power_w(self) -> float | None:
        power_mw = self._instant_mw() if self._instant else self._ask("PowerUsage")
        return None if power_mw is None else power_mw / 1000

    def health(self, thorough: bool) -> Health:
        events = self._ask("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        throttled = frozenset(name for bit, name in _THROTTLES.items() if (events or 0) & bit)
        flags = {
            "throttling could not be checked": events is None,
            "ran at its power limit": (events or 0) & _POWER_CAP,
            "power is the driver's mean, which lags by up to 1 s": not self._instant,
        }
        compute = temperature = None
        if thorough:
            # A desktop's processes may be in both lists, as is usual on Windows, and so may ours.
            graphics = (self._pids("Graphics") or frozenset()) - {os.getpid()}
            compute = (self._pids("Compute") or frozenset()) - graphics
            flags["the card was also drawing a desktop"] = bool(graphics)
            sensor = (pynvml.NVML_TEMPERATURE_GPU,)
            temperature = self._ask("TemperatureV", "Temperature", about=sensor)
        raised = frozenset(flag for flag, is_raised in flags.items() if is_raised)
        return Health(throttled, raised, compute, temperature)

    def _pids(self, kind: str) -> frozenset[int] | None:
        processes = self._ask(f"{kind}RunningProcesses", f"{kind}RunningProcesses_v2")
        return None if processes is None else frozenset(process.pid for process in processes)

    def facts(self) -> dict[str, str | float | None]:
        try:
            driver = pynvml.nvmlSystemGetDriverVersion()
        except _FAILURES:
            driver = None
        return {
            "card": self._ask("Name"),
            "uuid": self.uuid,
            "driver": driver,
            "power_limit_w": self.limit_w,
            "power_source": _POWER_SOURCES.get(self._ask("PowerSource")),
        }


def get_compute_capability() -> tuple[int, int] | None:
    """Return that of the first GPU, which NVML knows even if torch cannot use the driver."""
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    except _FAILURES:
        return None
    return major, minor
