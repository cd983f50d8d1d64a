"""A scripted clock, and a card behind pynvml's own functions whose true energy is known."""

import math
import os
from contextlib import contextmanager
from types import SimpleNamespace

import pynvml

from spgnn_bench.energy.sensor import Clock

UUID = "GPU-ours"
TICK_S, STEP_S = 0.1, 0.005


class FakeClock(Clock):
    def __init__(self):
        self.time_s, self.timers, self.listeners = 0.013, [], []

    def now(self):
        return self.time_s

    def sleep(self, seconds):
        steps = math.ceil(round(seconds / STEP_S, 6))
        for _ in range(steps):
            self.step_s = seconds / steps
            self.time_s += self.step_s
            for listener in self.listeners:
                listener()
            for timer in self.timers:
                if self.time_s >= timer.due_s:
                    timer.due_s += timer.period_s
                    timer.action()

    @contextmanager
    def every(self, seconds, action):
        self.timers.append(
            SimpleNamespace(due_s=self.time_s + seconds, period_s=seconds, action=action)
        )
        try:
            yield
        finally:
            self.timers.pop()


def failing(error):
    def query(*_):
        raise error

    return query


def processes(*pids):
    return lambda *_: [SimpleNamespace(pid=pid) for pid in pids]


UNSUPPORTED = failing(pynvml.NVMLError_NotSupported())


class FakeCard:
    """Draws `watts(t)`. A test replaces entries of `queries` to make it misbehave."""

    def __init__(self, monkeypatch, watts=lambda _: 100.0):
        self.clock, self.watts = FakeClock(), watts
        self.true_j = self.counter_j = 5e6
        self.ticks, self.events, self.lost = 0, 0, False
        self.power_read_count = 0
        self.clock.listeners.append(self._advance)
        self.queries = {
            "HandleByUUID": self._handle,
            "HandleByIndex": lambda _: "a card that torch is not using",
            "UUID": lambda _: UUID,
            "Name": lambda _: "Fake GPU",
            "MigMode": UNSUPPORTED,
            "EnforcedPowerLimit": lambda _: 300_000,
            "PowerSource": lambda _: 0,
            "TotalEnergyConsumption": lambda _: round(1000 * self.counter_j),
            "PowerUsage": lambda _: round(1000 * self.read_power_w()),
            "FieldValues": lambda *_: self.field(self.read_power_w()),
            "CurrentClocksEventReasons": lambda _: self.events,
            "CurrentClocksThrottleReasons": lambda _: self.events,
            "ComputeRunningProcesses": processes(os.getpid()),
            "ComputeRunningProcesses_v2": UNSUPPORTED,
            "GraphicsRunningProcesses": processes(),
            "GraphicsRunningProcesses_v2": UNSUPPORTED,
            "TemperatureV": lambda *_: 61,
            "Temperature": UNSUPPORTED,
        }
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.0")
        for name in self.queries:
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", self._query(name))

    def read_power_w(self):
        """A real reading fluctuates. This one does so by 1 mW, on alternate calls."""
        self.power_read_count += 1
        return self.watts(self.clock.now()) + 0.001 * (-1) ** self.power_read_count

    @staticmethod
    def field(watts, status=0):
        return [
            SimpleNamespace(nvmlReturn=status, value=SimpleNamespace(uiVal=round(1000 * watts)))
        ]

    def _query(self, name):
        def query(handle, *arguments):
            assert name.startswith("Handle") or handle == "our card"
            if self.lost:
                raise pynvml.NVMLError_GpuIsLost()
            return self.queries[name](handle, *arguments)

        return query

    def _handle(self, uuid):
        if uuid != UUID:
            raise pynvml.NVMLError_NotFound()
        return "our card"

    def _advance(self):
        self.true_j += self.clock.step_s * self.watts(self.clock.now() - self.clock.step_s / 2)
        if (ticks := self.clock.now() // TICK_S) > self.ticks:
            self.ticks, self.counter_j = ticks, self.true_j
