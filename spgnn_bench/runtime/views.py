"""A split as the windows in which it is scored, and a predictor run over them.

N = frames, W = windows, T = frames in a window, J = joints, C = channels.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.data.index import FrameIndex, window_rows
from spgnn_bench.errors import RunFailedError
from spgnn_bench.metrics import JointHits
from spgnn_bench.model.trunks.trunk import POSE
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.lost_frames import blanked, lost_in_scoring
from spgnn_bench.runtime.predictor import Predictor
from spgnn_bench.runtime.threads import in_order, inference_threads
from spgnn_bench.skeleton import Bools, Floats, Ints

Alteration = Callable[[Tensor, slice], Tensor]


class Predictions(NamedTuple):
    """x and y in the frame's pixels, and a confidence from 0 to 1."""

    pose_NJ3: Floats
    trunk_pose_NJ3: Floats


class SplitViews:
    """Consecutive windows of one length, in which each frame counts once."""

    def __init__(
        self, index: FrameIndex, feed: CropFeed, frames: int, lost_share: float = 0
    ) -> None:
        self.index, self.feed, self.frames, self.lost_share = index, feed, frames, lost_share
        self._lost_N = lost_in_scoring(index, lost_share) if lost_share else None
        start_W, _, last_W = index.windows(frames)
        self.rows_WT, self.real_WT = window_rows(start_W, last_W, frames)

    def spread(self, most: int) -> "SplitViews":
        """Return at most this many of the windows, evenly spaced over the split."""
        chosen = np.unique(np.linspace(0, len(self.rows_WT) - 1, most).round().astype(int))
        kept_N = np.zeros(len(self.index), bool)
        kept_N[self.rows_WT[chosen]] = True
        return self.of(self.index.without(~kept_N))

    def of(self, index: FrameIndex) -> "SplitViews":
        return SplitViews(index, self.feed, self.frames, self.lost_share)

    def load(self, rows_WT: Ints, margins: bool = False) -> Callable[[], Tensor]:
        """Start to load plain views, or all that is stored of them. Call the result for those."""
        data = self.feed.cache.config
        trim_px = 0 if margins else (data.stored_px - data.crop_px) // 2
        crops = self.feed.fetch(self.index.slot_N[rows_WT], trim_px)
        if self._lost_N is None:
            return crops
        lost_WT = self.feed.stage(self._lost_N[rows_WT])
        return lambda: blanked(crops(), self.feed.send(lost_WT))

    def see(self, predictor: Predictor, alter: Alteration | None = None) -> Iterator[Tensor]:
        """Yield the trunk's sightings, batch by batch. `alter` may change the chosen windows."""
        clips = predictor.batch_frames // self.frames
        batches = [slice(start, start + clips) for start in range(0, len(self.rows_WT), clips)]
        loads = self.feed.ahead(lambda chosen: self.load(self.rows_WT[chosen]), batches)
        crops = (
            alter(load(), chosen) if alter else load()
            for chosen, load in zip(batches, loads, strict=True)
        )
        return in_order(predictor.see, crops, inference_threads(predictor, self.feed.device))

    def correct(self, predictor: Predictor, sightings: Iterable[Tensor]) -> Predictions:
        poses = [torch.stack([predictor.correct(x), x[..., :POSE]]) for x in sightings]
        poses_2WTJ3 = torch.cat(poses, dim=1)
        poses_2WTJ3[..., 2].sigmoid_()
        poses_2NJ3 = poses_2WTJ3.cpu().numpy()[:, self.real_WT]
        if not np.isfinite(poses_2NJ3).all():
            raise RunFailedError("its predictions are NaN. Try a lower --set learning_rate")
        for pose_NJ3 in poses_2NJ3:
            pose_NJ3[..., :2] = self.index.to_frame(pose_NJ3[..., :2])
        return Predictions(*map(np.ascontiguousarray, poses_2NJ3))

    def predict(self, predictor: Predictor, alter: Alteration | None = None) -> Predictions:
        return self.correct(predictor, self.see(predictor, alter))

    def judge(self, pose_NJ3: Floats, in_view_NJ: Bools | None = None) -> JointHits:
        return JointHits.judge(self.index.keypoints_NJ2, pose_NJ3, in_view_NJ)


def training_split(index: FrameIndex, train_on_val: bool) -> FrameIndex:
    return index.of("train", "val") if train_on_val else index.of("train")
