"""The baseline's own ablation: five variants trained from JPEG frames, and their test A.

It has the recipe of release 0.1.0, but validates as seldom as we do and scores nothing but A.
"""

import copy
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from baseline import Baseline, JpegClip
from spikingjelly.activation_based import functional

from spgnn_bench.config import Settings, resolve
from spgnn_bench.config.studies import load_study
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.data.readers import read_dataset
from spgnn_bench.runtime.device import choose_device, choose_number_format
from spgnn_bench.skeleton import TOLERANCE, VIEW_SCALE, labelled, tight_boxes, with_neck

RECIPE = {"learning_rate": 0.008}


def extract(data: Path, root: Path) -> dict[str, list[JpegClip]]:
    """Write each labelled frame of some videos as a JPEG."""
    splits: dict[str, list[JpegClip]] = {}
    for number, clip in enumerate(read_dataset(data).clips):
        boxed = tight_boxes(clip.keypoints_NJ2)[1].max(axis=1) >= 2
        files = [root / f"{number}-{frame}.jpg" for frame in clip.frames_N[boxed]]
        for file, image in zip(files, clip.media.read(clip.frames_N[boxed].tolist()), strict=True):
            cv2.imwrite(file, image)
        splits.setdefault(clip.split, []).append(JpegClip(files, clip.keypoints_NJ2[boxed]))
    return splits


def windows(clips: list[JpegClip], settings: Settings) -> tuple[torch.Tensor, np.ndarray]:
    """Return a split's crops in memory, and its joints in the views; NaN where they are padding."""
    crops, joints, length = [], [], settings.data.clip_frames
    for clip in clips:
        centre_N2, size_N2 = tight_boxes(clip.joints_NJ2)
        side_N, padding = VIEW_SCALE * size_N2.max(axis=1), -len(clip.files) % length
        for file, centre, side in zip(clip.files, centre_N2.tolist(), side_N.tolist(), strict=True):
            crops.append(
                cut_crop(cv2.imread(file), *centre, side, settings.data.crop_px)[..., ::-1]
            )
        crops += crops[-1:] * padding
        in_view_NJ2 = 2 * (clip.joints_NJ2 - centre_N2[:, None]) / side_N[:, None, None]
        joints.append(np.pad(in_view_NJ2, [(0, padding), (0, 0), (0, 0)], constant_values=np.nan))
    return torch.from_numpy(np.stack(crops)).unflatten(0, (-1, length)), np.concatenate(joints)


@torch.no_grad()
def accuracy(baseline: Baseline, crops: torch.Tensor, joints_NJ2: np.ndarray) -> float:
    network, poses = baseline.network.eval(), []
    for batch in crops.split(32):
        poses.append(network(batch.to(baseline.device)).pose_BTJ3.flatten(0, 1).cpu())
        functional.reset_net(network)
    network.train()
    error_NJ = np.linalg.norm(torch.cat(poses).numpy()[..., :2] - joints_NJ2, axis=-1)
    return float((error_NJ <= 2 * TOLERANCE / VIEW_SCALE).sum() / labelled(joints_NJ2).sum())


def baseline_table(data: Path, root: Path, seed: int) -> tuple[float, list[float]]:
    """Return the seconds, without importing torch, and each variant's test A."""
    start, device, found = time.perf_counter(), choose_device("auto"), []
    splits, shared = extract(data, root), resolve("quick")
    val, test = (windows(splits[name], shared) for name in ("val", "test"))
    train = [
        JpegClip(clip.files, with_neck(clip.joints_NJ2))
        for clip in splits["train"]
        if len(clip.files) >= shared.data.clip_frames
    ]
    for row in load_study("ablation").rows:
        torch.manual_seed(seed)
        settings = resolve("quick", row.settings, RECIPE)
        baseline = Baseline(train, settings, choose_number_format("auto", device), device)
        # These frames are small, and on a CPU a worker would only take a core from the network.
        baseline.load_with(4 * (device.type == "cuda"), seed)
        recipe, best = baseline.recipe, (0.0, {})
        for epoch in range(1, recipe.epochs + 1):
            baseline.optimiser.param_groups[0]["lr"] = recipe.rate(epoch)
            baseline.train(recipe.steps_per_epoch)
            if epoch in recipe.validated_epochs and (score := accuracy(baseline, *val)) >= best[0]:
                best = score, copy.deepcopy(baseline.network.state_dict())
        baseline.network.load_state_dict(best[1])
        found.append(accuracy(baseline, *test))
    return time.perf_counter() - start, found
