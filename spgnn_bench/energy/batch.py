"""Choosing a batch at which joules are the network's, and not those of launching its kernels."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from spgnn_bench.energy.meter import Meter
from spgnn_bench.energy.protocol import Workload, repeat

# A workload is bound by launches while doubling its batch speeds it up by more than this.
MAX_SPEED_UP = 1.1
# A doubling that gains less than this, the least gap that gets a verdict, is a stall. Below
# `STEADY_CLIPS` one stall may be noise, so the search stops only at the second in a row.
MIN_SPEED_UP, STEADY_CLIPS = 1.02, 32
MAX_BATCH_CLIPS = 4096
PROBE_S, PROBES, WARM_UP_CALLS = 0.02, 3, 2

type WorkloadBuilder = Callable[[int], Workload]
type ErrorPredicate = Callable[[Exception], bool]


class BatchChoice(NamedTuple):
    """The batch at which one workload is measured."""

    clips: int
    is_launch_bound: bool


class BatchSearch:
    """Times one workload at several batch sizes."""

    def __init__(
        self, meter: Meter, build_workload: WorkloadBuilder, is_too_large: ErrorPredicate
    ) -> None:
        self.meter, self.build_workload, self.is_too_large = meter, build_workload, is_too_large

    def find_fastest_batch(self) -> BatchChoice:
        """Double the batch from one clip until that fails or stops gaining. Return the fastest."""
        clips, stall_count = 1, 0
        speeds = {clips: self._measure_speed(clips)}
        while clips < MAX_BATCH_CLIPS and stall_count < (2 if clips < STEADY_CLIPS else 1):
            speed = self._try_measure_speed(2 * clips)
            if speed is None:
                break
            stall_count = 0 if speed > MIN_SPEED_UP * max(speeds.values()) else stall_count + 1
            clips *= 2
            speeds[clips] = speed
        # Among equals the smallest wins: large batches cause page faults, and erratic speeds.
        min_speed = max(speeds.values()) / MIN_SPEED_UP
        fastest_clips = min(batch for batch in speeds if speeds[batch] >= min_speed)
        is_launch_bound = (
            fastest_clips == clips > 1 and speeds[clips] > MAX_SPEED_UP * speeds[clips // 2]
        )
        return BatchChoice(fastest_clips, is_launch_bound)

    def check_fixed_batch(self, clips: int) -> BatchChoice:
        """Compare `clips` with its double or, if that fails, with its half."""
        speed = self._measure_speed(clips)
        doubled_speed = self._try_measure_speed(2 * clips)
        if doubled_speed is not None:
            return BatchChoice(clips, doubled_speed > MAX_SPEED_UP * speed)
        if clips == 1:
            return BatchChoice(clips, False)
        return BatchChoice(clips, speed > MAX_SPEED_UP * self._measure_speed(clips // 2))

    def _try_measure_speed(self, clips: int) -> float | None:
        """Return None if the device cannot run a batch of `clips`."""
        try:
            return self._measure_speed(clips)
        except (MemoryError, RuntimeError) as error:
            if self.is_too_large(error):
                return None
            raise

    def _measure_speed(self, clips: int) -> float:
        """Return the median frames per second of `PROBES` short probes."""
        meter, workload = self.meter, self.build_workload(clips)
        for _ in range(WARM_UP_CALLS):
            workload.call()
        speeds = []
        for _ in range(PROBES):
            meter.synchronize()
            start_s = meter.clock.now()
            frame_count = repeat(meter, workload, PROBE_S)
            meter.synchronize()
            speeds.append(frame_count / (meter.clock.now() - start_s))
        return median(speeds)
