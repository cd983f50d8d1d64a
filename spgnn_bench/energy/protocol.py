"""The measuring protocol: warm up, then rounds of an idle window and every workload, shuffled."""

import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from spgnn_bench.config import DATA_SEED
from spgnn_bench.energy.meter import Meter
from spgnn_bench.store.records import Window

WARM_UP_CALLS = 3
# These are shares of a window's length.
WARM_UP, SETTLE, IDLE, COOL_DOWN = 0.2, 1.0, 0.5, 3.0
RETRIES = 2


class Workload(NamedTuple):
    call: Callable[[], object]
    frames: int
    """How many frames one call processes."""


def measure_rounds(
    meter: Meter, workloads: Mapping[str, Workload], rounds: int, window_s: float
) -> Iterator[Window]:
    """Yield every window as it is taken: idle ones, and spoiled ones too."""
    for workload in workloads.values():
        for _ in range(WARM_UP_CALLS):
            workload.call()
    # Once cooling down has failed to help, the machine is taken to throttle at any steady load.
    retries = RETRIES
    shuffler = random.Random(DATA_SEED)
    for number in range(rounds):
        if meter.main_sensor:
            meter.synchronize()
            meter.clock.sleep(SETTLE * window_s)
            with meter.window() as so_far:
                meter.clock.sleep(IDLE * window_s)
                idle = so_far()
            yield idle.model_copy(update={"round": number})
            meter.require_card()
        for name in shuffler.sample(list(workloads), len(workloads)):
            for attempt in range(1 + retries):
                meter.clock.sleep(COOL_DOWN * window_s if attempt else 0)
                # A card that has idled takes a moment to raise its clocks.
                repeat(meter, workloads[name], WARM_UP * window_s)
                with meter.window() as so_far:
                    frames = repeat(meter, workloads[name], window_s)
                    window = so_far()
                yield window.model_copy(update={"run": name, "round": number, "frames": frames})
                meter.require_card()
                if not window.readings[meter.source].throttled:
                    break
            else:
                retries = 0


def estimate_protocol_seconds(
    workload_count: int, rounds: int, window_s: float, has_sensor: bool
) -> float:
    """Return how long `measure_rounds` takes if no window is retried."""
    idle_windows = SETTLE + IDLE if has_sensor else 0
    return rounds * window_s * (idle_windows + workload_count * (WARM_UP + 1))


def repeat(meter: Meter, workload: Workload, seconds: float) -> int:
    """Call it for so long, and at least once. Return the frames done."""
    frames, end_s = 0, meter.clock.now() + seconds
    while not frames or meter.clock.now() < end_s:
        workload.call()
        frames += workload.frames
    return frames
