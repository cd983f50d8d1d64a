"""One sensor's samples over one window, and the verdict on them.

Only running sums are kept, since a window may be a whole training run.
"""

import os
from typing import Literal

from spgnn_bench.energy.sensor import Sensor
from spgnn_bench.store.records import Reading

# Polling the counter fast is said to make it read low, and the process list is slow to get.
THOROUGH_EVERY_S = 1.0
MAX_MISSING_SHARE = 0.1
MAX_DISAGREEMENT = 0.1
COARSE_TICKS = 20
# Real power fluctuates even at idle. It is stuck if one value lasts this long, or a whole window.
STUCK_POWER_S = 30.0


class Tally:
    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.start_s = self.now_s = 0.0
        self.samples = self.missed = self.absurd = 0
        self.integral_j = 0.0
        self.last_power: tuple[float, float] | None = None
        self.power_changed_s = 0.0
        self.has_power_changed = self.was_power_stuck = False
        self.shared_s = 0.0
        self.first_counter_j: float | None = None
        self.last_counter_j: float | None = None
        self.counter_moved_s = self.thorough_s = 0.0
        self.counter_fault: str | None = None
        self.throttled: set[str] = set()
        self.flags: set[str] = set()
        self.sharing: set[Literal["none seen", "shared", "cannot tell"]] = set()
        self.temperature_c: float | None = None

    def sample(self, now_s: float, last: bool = False) -> None:
        first = not self.samples
        self.samples += 1
        self.now_s = now_s
        if first:
            self.start_s = self.counter_moved_s = self.power_changed_s = self.thorough_s = now_s
        since_thorough_s = now_s - self.thorough_s
        if thorough := first or last or since_thorough_s >= THOROUGH_EVERY_S:
            self.thorough_s = now_s
            self._sample_counter(at_an_end=first or last)
        if self.sensor.has_power:
            self._sample_power()
        self._sample_health(thorough, since_thorough_s)

    def _sample_counter(self, at_an_end: bool) -> None:
        counter_j, before_j = self.sensor.counter_j(), self.last_counter_j
        if counter_j is None:
            if at_an_end:
                self.counter_fault = self.counter_fault or "the energy counter did not answer"
            return
        if before_j is None:
            self.first_counter_j = counter_j
        elif counter_j < before_j:
            # 64 bits of millijoules do not wrap: the driver has been reloaded.
            self.counter_fault = "the energy counter went backwards"
        elif counter_j > before_j:
            self.counter_moved_s = self.now_s
        elif self.now_s - self.counter_moved_s >= THOROUGH_EVERY_S:
            self.counter_fault = "the energy counter was stuck"
        self.last_counter_j = counter_j

    def _plausible(self, watts: float) -> bool:
        return 0 < watts <= 2 * (self.sensor.limit_w or float("inf"))

    def _sample_power(self) -> None:
        watts = self.sensor.power_w()
        if watts is None:
            self.missed += 1
        elif not self._plausible(watts):
            self.absurd += 1
        else:
            then_s, then_w = self.last_power or (self.start_s, watts)
            self.integral_j += (self.now_s - then_s) * (then_w + watts) / 2
            self.last_power = (self.now_s, watts)
            if watts != then_w:
                self.has_power_changed, self.power_changed_s = True, self.now_s
            elif self.now_s - self.power_changed_s >= STUCK_POWER_S:
                self.was_power_stuck = True

    def _sample_health(self, thorough: bool, since_thorough_s: float) -> None:
        health = self.sensor.health(thorough)
        self.throttled |= health.throttled
        self.flags |= health.flags
        if health.temperature_c is not None:
            self.temperature_c = max(health.temperature_c, self.temperature_c or 0)
        if thorough:
            # In a container NVML may give the host's PIDs, so a lone stranger may be us.
            pids = health.compute_pids or frozenset()
            alone = pids == {os.getpid()}
            self.sharing.add("shared" if len(pids) > 1 else "none seen" if alone else "cannot tell")
            if len(pids) > 1:
                self.shared_s += since_thorough_s or THOROUGH_EVERY_S

    def _by_counter(self) -> tuple[float | None, str | None]:
        if self.counter_fault or self.first_counter_j is None or self.last_counter_j is None:
            return None, self.counter_fault
        joules = self.last_counter_j - self.first_counter_j
        if not joules:
            return None, "the energy counter was stuck"
        if not self._plausible(joules / (self.now_s - self.start_s)):
            return None, "the energy counter implies over twice the power limit"
        return joules, None

    def _by_power(self) -> tuple[float | None, str | None]:
        if not self.sensor.has_power:
            return None, None
        if not self.last_power:
            return None, "power was absurd" if self.absurd else "power did not answer"
        if self.missed + self.absurd > MAX_MISSING_SHARE * self.samples:
            return None, f"over {MAX_MISSING_SHARE:.0%} of the power samples were missing or absurd"
        then_s, watts = self.last_power
        if self.was_power_stuck or not self.has_power_changed:
            return None, "the power reading was stuck"
        return self.integral_j + (self.now_s - then_s) * watts, None

    def reading(self) -> Reading:
        ticks = (self.now_s - self.start_s) / self.sensor.tick_s
        if self.sensor.lost:
            return Reading(reason="the GPU was lost")
        if ticks < 1:
            return Reading(reason="the window was shorter than one tick of the sensor")
        counter_j, counter_fault = self._by_counter()
        integrated_j, power_fault = self._by_power()
        faults = [fault for fault in (counter_fault, power_fault) if fault]
        flags = sorted(self.flags) + faults
        if counter_j and integrated_j and abs(integrated_j / counter_j - 1) > MAX_DISAGREEMENT:
            flags.append(f"counter and power disagree by over {MAX_DISAGREEMENT:.0%}")
        if integrated_j and not counter_j:
            flags.append("joules are integrated from power samples")
        if ticks < COARSE_TICKS:
            flags.append(f"coarse: the window spans under {COARSE_TICKS} ticks of the sensor")
        return Reading(
            joules=counter_j or integrated_j,
            method="counter" if counter_j else "power" if integrated_j else None,
            reason=None if counter_j or integrated_j else " and ".join(faults),
            counter_j=counter_j,
            integrated_j=integrated_j,
            flags=flags,
            throttled=sorted(self.throttled),
            sharing=next(s for s in ("shared", "cannot tell", "none seen") if s in self.sharing),
            shared_s=self.shared_s,
            absurd_samples=self.absurd,
            missed_samples=self.missed,
            temperature_c=self.temperature_c,
        )
