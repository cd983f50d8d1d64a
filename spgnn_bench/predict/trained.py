"""A trained row of a results folder, ready to look at frames. V = views, J = joints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.config import Settings, resolve
from spgnn_bench.data.clips import Image
from spgnn_bench.data.crops import cut_crop
from spgnn_bench.model.trunks.trunk import POSE
from spgnn_bench.runtime.choosing import choose_weights, describe
from spgnn_bench.runtime.device import choose_device, choose_number_format
from spgnn_bench.runtime.loading import Weights
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.skipping import Skipper
from spgnn_bench.skeleton import VIEW_SCALE, Floats
from spgnn_bench.store.folder import ResultsFolder


class View(NamedTuple):
    """A square of the frame, by its middle and its side."""

    x: float
    y: float
    side: float

    @classmethod
    def around(cls, left: float, top: float, width: float, height: float) -> "View":
        return cls(left + width / 2, top + height / 2, VIEW_SCALE * max(width, height))


Shot = tuple[Image, View]
GateState = dict[str, Any]


@dataclass
class Trained:
    name: str
    run: Weights
    predictor: Predictor
    device: torch.device
    crops: int = 0
    """How many its trunk has been given."""

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @property
    def about(self) -> str:
        return f"{self.name}: {describe(self.run)}"

    def poses(self, stretches: Sequence[Sequence[Shot]], states: Sequence[GateState]) -> Floats:
        """Return x, y and confidence for every shot, in order; NaN for a joint never trained.

        Each stretch is cut into windows of the training length, as the test split is. A gate goes
        on from the stretch's state.
        """
        if self.settings.running.skips:
            return np.concatenate([*map(self._run_gated, stretches, states)])
        return self._run(self.predictor, stretches, self.settings.data.clip_frames)

    def glances(self, shots: Sequence[Shot]) -> Floats:
        """Return what the trunk makes of each shot by itself, so that none affects another."""
        return self._run(lambda crops: self.predictor.see(crops)[..., :POSE], [shots], 1)

    def _run(
        self, run: Callable[[Tensor], Tensor], stretches: Sequence[Sequence[Shot]], length: int
    ) -> Floats:
        crops: list[Image] = []
        rows: list[int] = []
        for stretch in stretches:
            rows += range(len(crops), len(crops) + len(stretch))
            crops += [cut_crop(frame, *view, self.settings.data.crop_px) for frame, view in stretch]
            crops += crops[-1:] * (-len(crops) % length)
        self.crops += len(crops)
        crops_BTHW3 = torch.from_numpy(np.stack(crops)).unflatten(0, (-1, length)).to(self.device)
        batches = crops_BTHW3.split(self.predictor.batch_frames // length)
        pose_VJ3 = torch.cat([run(batch) for batch in batches]).flatten(0, 1)[rows]
        views_V3 = np.array([view for stretch in stretches for _, view in stretch], np.float32)
        return self._in_frame(pose_VJ3, views_V3)

    def _run_gated(self, stretch: Sequence[Shot], state: GateState) -> Floats:
        data = self.settings.data
        skipper, wider = Skipper(self.predictor, data), data.stored_px / data.crop_px
        stored = [
            cut_crop(frame, x, y, wider * side, data.stored_px) for frame, (x, y, side) in stretch
        ]
        views_V3, fresh_V = (
            np.array([view for _, view in stretch], np.float32),
            np.zeros(len(stretch), bool),
        )
        given = (
            torch.from_numpy(x)[None].to(self.device) for x in (np.stack(stored), views_V3, fresh_V)
        )
        windows = zip(*(x.split(data.clip_frames, dim=1) for x in given), strict=True)
        held = [skipper(crops, views, fresh, state) for crops, views, fresh in windows]
        pose_VJ3, held_V3, ran_V = (torch.cat(parts, dim=1)[0] for parts in zip(*held, strict=True))
        self.crops += int(ran_V.sum())
        return self._in_frame(pose_VJ3, held_V3.cpu().numpy())

    def _in_frame(self, pose_VJ3: Tensor, views_V3: Floats) -> Floats:
        pose_VJ3[..., 2].sigmoid_()
        found_VJ3, views_V13 = pose_VJ3.cpu().numpy(), views_V3[:, None]
        found_VJ3[:, ~self.predictor.network.trained_joints_J.cpu().numpy()] = np.nan
        found_VJ3[..., :2] = found_VJ3[..., :2] * views_V13[..., 2:] / 2 + views_V13[..., :2]
        return found_VJ3


def load_trained(
    folder: ResultsFolder,
    name: str,
    device_name: str,
    plugin_folder: Path | None,
    seed: int | None = None,
    dtype: str | None = None,
) -> Trained:
    name, weights, plugin_folder = choose_weights(folder, name, plugin_folder, seed)
    device = choose_device(device_name)
    number_format = weights.number_format(device)
    if dtype:
        number_format = choose_number_format(
            resolve("quick", {"dtype": dtype}).runtime.dtype, device
        )
    return Trained(name, weights, weights.load(number_format, device, plugin_folder), device)
