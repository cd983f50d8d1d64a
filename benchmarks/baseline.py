"""What a competent researcher would assemble from today's libraries.

It is our network, loss, batch, number format and memory layout, in eager PyTorch with fused AdamW
and SpikingJelly's multi-step neurons. It trains trunk and head together. A DataLoader with
long-lived one-thread workers decodes JPEGs at the smallest size that keeps enough detail, and
augments them with OpenCV.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from torch.utils.data import DataLoader, Dataset

from spgnn_bench.config import NumberFormat, Settings
from spgnn_bench.config.recipe import make_recipe
from spgnn_bench.model.network import Output, PoseNetwork
from spgnn_bench.skeleton import MIRROR, TOLERANCE, VIEW_SCALE, Floats, labelled, tight_boxes
from spgnn_bench.training.batches import Batch
from spgnn_bench.training.loss import head_loss, trunk_loss

_REDUCED = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


class JpegClip(NamedTuple):
    files: list[Path]
    joints_NJ2: Floats


def jelly_neuron() -> neuron.LIFNode:
    """SpikingJelly 2 picks its fastest kernel for the device by itself, in multi-step mode."""
    return neuron.LIFNode(surrogate_function=surrogate.ATan(), detach_reset=True, step_mode="m")


class JpegWindows(Dataset):
    def __init__(self, clips: list[JpegClip], settings: Settings, seed: int) -> None:
        self.clips, self.settings, self.seed = clips, settings, seed
        self.boxes = [tight_boxes(clip.joints_NJ2) for clip in clips]

    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, item: int) -> Batch:
        rng, config = np.random.default_rng([self.seed, item]), self.settings.training
        size, length = self.settings.data.crop_px, self.settings.data.clip_frames
        number = rng.integers(len(self.clips))
        clip, (centres, sizes) = self.clips[number], self.boxes[number]
        start, flip = rng.integers(len(clip.files) - length + 1), rng.random() < config.flip
        angle, zoom, gain, offset, *shift = rng.uniform(-1, 1, 6)
        zoom, covered = math.exp(config.zoom * zoom), rng.random() < config.occlusion
        levels = np.arange(256) * (1 + config.colour * gain) + 128 * config.colour * offset
        table = levels.clip(0, 255).astype(np.uint8)
        crops, joints = [], []
        for frame in range(start, start + length):
            side = VIEW_SCALE * zoom * float(sizes[frame].max())
            warp = cv2.getRotationMatrix2D(
                centres[frame].tolist(), angle * config.rotation_deg, size / side
            )
            warp[:, 2] += size * (0.5 + config.shift * np.array(shift)) - centres[frame]
            if flip:
                warp[0] = [0, 0, size - 1] - warp[0]
            points = clip.joints_NJ2[frame] @ warp[:, :2].T + warp[:, 2]
            joints.append((points[MIRROR] if flip else points) * 2 / size - 1)
            reduction = max(factor for factor in _REDUCED if factor <= max(side / size, 1))
            image = cv2.imread(clip.files[frame], _REDUCED[reduction])
            warp[:, :2] *= reduction
            crops.append(cv2.LUT(cv2.warpAffine(image, warp, (size, size)), table))
            if covered:
                crops[-1][2 * size // 3 :] = 0
        joints_TJ2 = np.float32(joints)
        present_TJ = (np.abs(joints_TJ2) <= 1).all(-1) & ~(covered & (joints_TJ2[..., 1] > 1 / 3))
        tolerance = np.float32([[2 * TOLERANCE / VIEW_SCALE / zoom]])
        labels = (np.nan_to_num(joints_TJ2), labelled(joints_TJ2), present_TJ, tolerance)
        return Batch(np.stack(crops), *labels)


def _one_thread(_: int) -> None:
    cv2.setNumThreads(1)


class Baseline:
    def __init__(
        self,
        clips: list[JpegClip],
        settings: Settings,
        number_format: NumberFormat,
        device: torch.device,
    ) -> None:
        self.clips, self.settings, self.device = clips, settings, device
        self.network = PoseNetwork(settings, number_format)
        # SpikingJelly has no adaptive threshold, so `full` keeps our neuron.
        if settings.model.head == "graph" and settings.neuron.threshold == "fixed":
            for layer in self.network.head.layers:
                layer.neuron = jelly_neuron()
        self.recipe = make_recipe(settings, 1, trunk=True, head=True, memory=True)
        self.network.to(device)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), fused=True)
        self.scaler = torch.amp.GradScaler(device.type, enabled=number_format == "fp16")

    def load_with(self, workers: int, seed: int = 0) -> None:
        loader = DataLoader(
            JpegWindows(self.clips, self.settings, seed),
            self.settings.training.batch_clips,
            num_workers=workers,
            worker_init_fn=_one_thread,
            # A forked worker can deadlock in the thread pool that OpenCV left behind.
            multiprocessing_context="spawn" if workers else None,
            pin_memory=self.device.type == "cuda",
        )
        self.batches: Iterator[Batch] = iter(loader)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            batch = Batch(*(part.to(self.device, non_blocking=True) for part in next(self.batches)))
            log_maps, sightings = self.network.see(batch.inputs_BT)
            pose = self.network.correct(sightings.detach())
            output = Output(pose, sightings[..., :3], log_maps)
            loss = trunk_loss(output, batch, self.recipe) + head_loss(pose, batch, self.recipe)
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.optimiser.zero_grad()
            functional.reset_net(self.network)
