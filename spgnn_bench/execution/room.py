"""How much disk and memory a plan's stages will take."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from spgnn_bench.data.clips import SPLITS
from spgnn_bench.errors import InputError
from spgnn_bench.evaluation.hard_views import MAX_WINDOWS
from spgnn_bench.model.heads.graph import LAYERS
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.plugins import load_plugins
from spgnn_bench.model.trunks.trunk import DESCRIPTOR_EXTRAS, POSE
from spgnn_bench.paths import get_free_disk_bytes
from spgnn_bench.planning.plan import Plan
from spgnn_bench.planning.stages import DataSpec, StageSpec
from spgnn_bench.runtime.sightings import stored_bytes
from spgnn_bench.skeleton import JOINTS
from spgnn_bench.training.lessons import LABEL_CHANNELS

# Besides the cache, which the system keeps in whatever memory is left.
WORKING_BYTES = 5 * 10**9
CGROUPS = Path("/sys/fs/cgroup")


class DiskEstimate(NamedTuple):
    """What some stages add to the disk."""

    crop_bytes: int
    descriptor_bytes: int
    result_bytes: int
    checkpoint_bytes: int
    """Deleted when its stage ends."""

    @property
    def total_bytes(self) -> int:
        return self.crop_bytes + self.descriptor_bytes + self.result_bytes


def _count_weight_bytes(spec: StageSpec) -> int:
    plugins = load_plugins(spec.settings, spec.plugin_folder)
    with torch.random.fork_rng([]):
        network = PoseNetwork(spec.settings, spec.number_format, plugins, spec.has_head)
    return sum(tensor.nbytes for tensor in network.state_dict().values())


def _count_evaluation_bytes(plan: Plan, spec: StageSpec) -> int:
    """Return the size of a run's predictions and sample."""
    settings, index = spec.settings, plan.data[spec.data].index
    # For each joint: two poses of three floats, and a label of two.
    prediction_bytes = np.count_nonzero(index.split_N == SPLITS.index("test")) * (
        len(JOINTS) * 32 + 20
    )
    sample_frame_bytes = 3 * settings.data.crop_px**2
    if settings.model.head == "graph":
        # A boolean spike and a 16-bit threshold for each neuron and step.
        neuron_count = LAYERS * len(JOINTS) * settings.model.head_width
        sample_frame_bytes += 3 * neuron_count * settings.neuron.steps_per_frame
    return int(prediction_bytes) + settings.batch_frames * sample_frame_bytes


def estimate_disk(plan: Plan, specs: Sequence[StageSpec]) -> DiskEstimate:
    if not specs:
        return DiskEstimate(0, 0, 0, 0)
    distinct_specs = {(spec.kind, spec.settings): spec for spec in specs}
    weight_bytes = {key: _count_weight_bytes(spec) for key, spec in distinct_specs.items()}
    result_bytes = sum(weight_bytes[spec.kind, spec.settings] for spec in specs)
    result_bytes += sum(_count_evaluation_bytes(plan, spec) for spec in specs if not spec.recipe)
    return DiskEstimate(
        crop_bytes=sum(data.cache.count_missing_bytes() for data in plan.data.values()),
        descriptor_bytes=_count_descriptor_bytes(plan, specs),
        result_bytes=result_bytes,
        # A checkpoint is five sets of weights, and its successor is written before it goes.
        checkpoint_bytes=10 * max(weight_bytes.values()),
    )


def _count_descriptor_bytes(plan: Plan, specs: Sequence[StageSpec]) -> int:
    """Return what is still to be stored of the sightings of these stages' trunks."""

    @cache
    def windows(data: DataSpec, length: int) -> list[int]:
        return [len(plan.data[data].index.of(x).windows(length)[0]) for x in ("val", "test")]

    parts: dict[tuple[Path, str], dict[object, int]] = {}
    for spec in specs:
        if not spec.trunk:
            continue
        channels = POSE + spec.settings.model.width + DESCRIPTOR_EXTRAS
        val, test = windows(spec.data, length := spec.settings.data.clip_frames)
        exact = 4 * channels * length * len(JOINTS)
        stored = parts.setdefault((plan.data[spec.data].cache.folder, spec.trunk), {})
        if recipe := spec.recipe:
            frames = recipe.described_steps * recipe.clips * recipe.frames
            stored[frames] = 2 * (channels + LABEL_CHANNELS) * frames * len(JOINTS)
            stored["val"] = exact * val * bool(recipe.validate_every)
        else:
            stored["test"] = exact * (test + 2 * min(test, MAX_WINDOWS))
    trunk_bytes = {trunk: sum(stored.values()) for trunk, stored in parts.items()}
    missing_bytes = sum(
        max(byte_count - stored_bytes(directory, f"{trunk_id}-*"), 0)
        for (directory, trunk_id), byte_count in trunk_bytes.items()
    )
    # One trunk's descriptors are kept even if they exceed the limit.
    limit_bytes = plan.job.runs[0].settings.runtime.descriptor_cache_gb * 1e9
    peak_bytes = max([int(limit_bytes), *trunk_bytes.values()])
    return min(missing_bytes, max(peak_bytes - stored_bytes(plan.job.cache_dir, "*/*"), 0))


def require_room(plan: Plan, specs: Sequence[StageSpec]) -> None:
    """Find out now, and not after training, whether all that it makes can be written."""
    disk = estimate_disk(plan, specs)
    plan.folder.require_writable(disk.result_bytes + disk.checkpoint_bytes)
    cache_dir, needed = plan.job.cache_dir, disk.crop_bytes + disk.descriptor_bytes
    free = get_free_disk_bytes(cache_dir)
    if needed > free:
        raise InputError(
            f"Crops and descriptors need about {needed / 1e6:,.0f} MB in {cache_dir}, and "
            f"{free / 1e6:,.0f} MB are free. Make room, or choose another folder with --cache-dir."
        )


def memory_bytes() -> int | None:
    """Return the memory that we may fill. A container's or a job's limit counts mapped files."""
    if not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for file in (CGROUPS / group / "memory.max" for group in (own, *own.parents)):
            with suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    return min(limits)


def streaming_note(plan: Plan, memory: int | None) -> str | None:
    """A cache that does not fit is read from disk at every step, which changes only the speed."""
    cache_bytes = max(data.cache.size_bytes for data in plan.data.values())
    if not memory or cache_bytes < max(memory - WORKING_BYTES, memory / 2):
        return None
    return (
        f"The crops take {cache_bytes / 1e9:,.1f} GB, and memory is {memory / 1e9:,.1f} GB, so "
        "they will be read from disk throughout. A fast GPU needs about 3 GB/s of random reads: "
        f"put --cache-dir on a local SSD, or allow {(cache_bytes + WORKING_BYTES) / 1e9:,.0f} GB."
    )
