"""How long a plan will take on this machine, from a few timed steps of each kind of stage."""

import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from spgnn_bench.data.building import estimate_crop_seconds
from spgnn_bench.data.cache import CropCache, decoders
from spgnn_bench.data.clips import Image
from spgnn_bench.energy.protocol import estimate_protocol_seconds
from spgnn_bench.evaluation.hard_views import MAX_WINDOWS
from spgnn_bench.evaluation.rounds import TIMING_WINDOW_S
from spgnn_bench.execution.processes import worker_devices
from spgnn_bench.execution.runner import build_network, make_trainer
from spgnn_bench.planning.plan import Plan
from spgnn_bench.planning.stages import StageSpec
from spgnn_bench.runtime.compiling import worth_compiling
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.device import open_meter, using
from spgnn_bench.runtime.predictor import TRAINING_BATCHES
from spgnn_bench.skeleton import Ints
from spgnn_bench.store.folder import CHECKPOINT, read_progress
from spgnn_bench.store.records import Stage
from spgnn_bench.training.captured_step import EAGER_STEPS
from spgnn_bench.training.trainer import Trainer

# Calls are timed until either limit is reached.
MAX_TIMED_CALLS, MAX_TIMED_S = 10, 0.3
# About how many clips a row processes outside its windows: the batch search and the warm-ups.
UNTIMED_CLIPS = 60


class TimeEstimate(NamedTuple):
    """The remaining seconds of a plan."""

    stage_s: dict[str, float]
    """By stage id. A trunk's descriptors are counted in the first stage that needs them."""
    training_s: float
    """The wall time of all stages, over all workers."""
    decoding_s: float
    measuring_s: float
    will_compile: bool
    """The steps were timed without compiling, so if this is true the estimate is too long."""

    @property
    def total_s(self) -> float:
        return self.training_s + self.decoding_s + self.measuring_s


class _NoiseCache(CropCache):
    """A stub for crops that may not have been decoded yet."""

    def take(self, slots_N: Ints, margin_px: int = 0, out: Image | None = None) -> Image:
        size = self.config.stored_px - 2 * margin_px
        crops = np.empty((len(slots_N), size, size, 3), np.uint8) if out is None else out
        crops[:] = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
        return crops


class _StageTimer:
    """Times each distinct network once."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.meter = open_meter(device)
        self._specs = {spec.id: spec for spec in plan.job.stages}
        self._seconds: dict[object, float] = {}

    def get_step_seconds(self, spec: StageSpec) -> float:
        return self._get_seconds(self._time_step, spec) if spec.recipe else 0

    def get_frame_seconds(self, spec: StageSpec) -> float:
        """Return the inference time of the stage's trunk for one frame."""
        trunk_id = spec.trunk or (spec.id if spec.recipe else spec.parent)
        return self._get_seconds(self._time_frame, self._specs[trunk_id or ""])

    def _get_seconds(self, measure: Callable[[Trainer], float], spec: StageSpec) -> float:
        key = (measure.__name__, spec.kind, spec.settings)
        if key not in self._seconds:
            data = self.plan.data[spec.data]
            cache = _NoiseCache(data.cache.folder, data.cache.crops, data.cache.config)
            with using(self.device, spec.settings, training=True):
                feed = CropFeed(cache, self.device, can_keep_on_gpu=False)
                self._seconds[key] = measure(make_trainer(spec, build_network(spec), data, feed))
        return self._seconds[key]

    def _time_step(self, trainer: Trainer) -> float:
        batches = trainer.lessons.batches.at(count())
        if trainer.lessons.trains_trunk:
            return self._time_call(lambda: trainer.learn(next(batches), 0.0))
        # A head takes as long over copies of one clip.
        batch = next(batches)
        features_1TJC = trainer.predictor().see(batch.inputs_BT[:1])
        batch = batch._replace(inputs_BT=features_1TJC.repeat(len(batch.inputs_BT), 1, 1, 1))
        return self._time_call(lambda: trainer.learn(batch, 0.0))

    def _time_frame(self, trainer: Trainer) -> float:
        crops_BTHW3 = next(trainer.lessons.batches.at([0])).inputs_BT
        if self.device.type == "cuda":
            # A GPU is faster at inference's real batch. On a CPU that would only take longer.
            crops_BTHW3 = torch.cat([crops_BTHW3] * TRAINING_BATCHES)
        predictor = trainer.predictor()
        return self._time_call(lambda: predictor.see(crops_BTHW3)) / crops_BTHW3.shape[:2].numel()

    def _time_call(self, call: Callable[[], object]) -> float:
        """Return the mean seconds of `call`, after a warm-up that includes any graph capture."""
        for _ in range(EAGER_STEPS + 1 if self.device.type == "cuda" else 1):
            call()
        self.meter.synchronize()
        start_s, call_count = time.monotonic(), 0
        while call_count < MAX_TIMED_CALLS:
            call()
            call_count += 1
            if time.monotonic() - start_s >= MAX_TIMED_S:
                break
        self.meter.synchronize()
        return (time.monotonic() - start_s) / call_count


def _count_inference_frames(spec: StageSpec, frame_counts: dict[str, int]) -> int:
    """Return how many frames the stage's trunk processes without gradients."""
    if spec.recipe is None:
        occluded_count = min(frame_counts["test"], MAX_WINDOWS * spec.settings.data.clip_frames)
        return frame_counts["test"] + 2 * occluded_count
    if spec.kind == "head":
        return spec.recipe.described_steps * spec.settings.batch_frames + frame_counts["val"]
    return len(spec.recipe.validated_epochs) * frame_counts["val"]


def _estimate_stages(timer: _StageTimer, pending: Sequence[StageSpec]) -> dict[str, float]:
    plan = timer.plan
    frame_counts = {spec: data.summary().frames for spec, data in plan.data.items()}
    stage_s, counted_passes = {}, set()
    for spec in pending:
        # A trunk processes each set of frames once, for all its heads.
        inference_pass = (spec.trunk or spec.id, spec.kind)
        frame_count = 0 if spec.recipe else spec.settings.batch_frames
        if inference_pass not in counted_passes:
            counted_passes.add(inference_pass)
            frame_count += _count_inference_frames(spec, frame_counts[spec.data])
        seconds = spec.steps * timer.get_step_seconds(spec)
        seconds += frame_count * timer.get_frame_seconds(spec)
        progress = read_progress(plan.folder.place(Stage, spec.id) / CHECKPOINT)
        stage_s[spec.id] = seconds * (1 - progress.step / progress.steps if progress else 1)
    return stage_s


def _estimate_measuring(timer: _StageTimer) -> float:
    runs = [spec for spec in timer.plan.job.runs if spec.seed == 0]
    runtime, has_sensor = runs[0].settings.runtime, bool(timer.meter.main_sensor)
    if not runtime.energy_rounds:
        return 0
    window_s = runtime.energy_window_s if has_sensor else TIMING_WINDOW_S
    clip_s = sum(timer.get_frame_seconds(run) * run.settings.data.clip_frames for run in runs)
    protocol_s = estimate_protocol_seconds(len(runs), runtime.energy_rounds, window_s, has_sensor)
    return protocol_s + UNTIMED_CLIPS * clip_s


def _estimate_decoding(plan: Plan) -> float:
    seconds = 0.0
    for data in plan.data.values():
        if crop_count := data.cache.count_missing_bytes() // data.cache.crop_bytes:
            seconds += crop_count * estimate_crop_seconds(data.cache, data.dataset, data.index)
    return seconds / decoders()


def estimate_time(plan: Plan, devices: Sequence[torch.device]) -> TimeEstimate | None:
    """Return None if nothing is pending. The caller must hold the lock of the first device."""
    pending = plan.pending()
    if not pending:
        return None
    timer = _StageTimer(plan, devices[0])
    stage_s = _estimate_stages(timer, pending)
    measuring_s = _estimate_measuring(timer)
    chain_s: dict[str | None, float] = {}
    for spec in pending:
        chain_s[spec.id] = chain_s.get(spec.parent, 0) + stage_s[spec.id]
    worker_count = len(worker_devices(devices, plan.job.of(pending)))
    training_s = max(sum(stage_s.values()) / worker_count, *chain_s.values())
    will_compile = any(
        worth_compiling(spec.settings, spec.steps, devices[0], spec.kind != "head")
        for spec in pending
        if spec.recipe
    )
    return TimeEstimate(stage_s, training_s, _estimate_decoding(plan), measuring_s, will_compile)
