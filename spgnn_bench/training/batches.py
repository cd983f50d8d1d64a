"""Training batches. Each is a pure function of the seed and the step's number.

B = clips, T = frames, J = joints, N = frames of the split, W = windows.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from spgnn_bench.config import DATA_SEED, Recipe
from spgnn_bench.data.index import FrameIndex, window_rows
from spgnn_bench.runtime.crop_feed import CropFeed
from spgnn_bench.runtime.lost_frames import blanked
from spgnn_bench.skeleton import TOLERANCE, VIEW_SCALE, Bools, Floats, Ints, labelled, with_neck
from spgnn_bench.training.augment import draw_augmentation, move_joints, move_pixels

_STEP_STREAM, _LABELLED_STREAM, _TAUGHT_STREAM = range(3)


class Batch(NamedTuple):
    inputs_BT: Tensor
    """Crops, or for a head on a frozen trunk, their sightings."""
    joints_BTJ2: Tensor
    """View coordinates; 0 where there is no label."""
    labelled_BTJ: Tensor
    present_BTJ: Tensor
    tolerance_B11: Tensor


class Laps:
    """An endless order in which each of some windows comes once in every lap."""

    def __init__(self, windows: Ints, *seed: int) -> None:
        self._count = len(windows)
        self._lap = lru_cache(4)(
            lambda lap: np.random.default_rng([*seed, lap]).permutation(windows)
        )

    def take(self, step: int, clips: int) -> list[int]:
        places = (divmod(step * clips + clip, self._count) for clip in range(clips))
        return [self._lap(lap)[place] for lap, place in places]


class Batches:
    def __init__(self, index: FrameIndex, feed: CropFeed, recipe: Recipe, seed: int) -> None:
        self.index, self.feed, self.recipe, self.seed = index, feed, recipe, seed
        self.start_W, self.first_W, self.last_W = index.windows(recipe.frames)
        clips = np.random.default_rng(DATA_SEED).permutation(np.unique(index.clip_N))
        kept = max(round(recipe.labelled_share * len(clips)), 1)
        self.withheld_N = np.isin(index.clip_N, clips[kept:])
        self.joints_NJ2 = index.to_view(with_neck(index.keypoints_NJ2))
        self.joints_NJ2[self.withheld_N] = np.nan
        withheld_W = self.withheld_N[self.start_W]
        self._labelled = Laps(np.flatnonzero(~withheld_W), seed, _LABELLED_STREAM)
        self._withheld = Laps(np.flatnonzero(withheld_W), seed, _TAUGHT_STREAM)
        self.taught_NJ2: Floats | None = None

    @property
    def trained_joints_J(self) -> Bools:
        return np.asarray(labelled(self.joints_NJ2).any(axis=0))

    def teach(self, taught_NJ2: Floats) -> None:
        """Take a teacher's joints for the withheld frames, which then fill half of each batch."""
        self.taught_NJ2 = self.joints_NJ2[self.withheld_N] = taught_NJ2

    def at(self, steps: Iterable[int]) -> Iterator[Batch]:
        for finish in self.feed.ahead(self._load, steps):
            yield finish()

    def _load(self, step: int) -> Callable[[], Batch]:
        """Do the host's share of a batch. Calling the result does the device's."""
        feed, clips, length = self.feed, self.recipe.clips, self.recipe.frames
        rng = np.random.default_rng([self.seed, _STEP_STREAM, step])
        taught = 0 if self.taught_NJ2 is None else clips // 2
        window_B = self._labelled.take(step, clips - taught) + self._withheld.take(step, taught)
        # Each window is moved a little along its stretch, so that clips start on any frame.
        first_B, last_B = self.first_W[window_B], self.last_W[window_B]
        start_B = self.start_W[window_B] + rng.integers(-(length // 2), length // 2 + 1, clips)
        start_B = np.maximum(np.minimum(start_B, last_B - length + 1), first_B)
        rows_BT, real_BT = window_rows(start_B, last_B, length)

        augmentation = draw_augmentation(clips, self.recipe, rng)
        joints_BTJ2, seen_BTJ = move_joints(self.joints_NJ2[rows_BT], augmentation)
        labelled_BTJ = labelled(joints_BTJ2) & real_BT[..., None]
        zoom_B11 = np.sqrt(np.abs(np.linalg.det(augmentation.warp_B23[..., :2])))[:, None, None]
        tolerance_B11 = 2 * TOLERANCE / VIEW_SCALE / zoom_B11
        labels = (np.nan_to_num(joints_BTJ2), labelled_BTJ, labelled_BTJ & seen_BTJ, tolerance_B11)

        stored = feed.fetch(self.index.slot_N[rows_BT])
        staged_parts, staged_labels = ([*map(feed.stage, x)] for x in (augmentation, labels))
        # A lost frame keeps its labels: the person is still there, and is to be guessed.
        lost_BT = feed.stage(rng.random(rows_BT.shape) < self.recipe.lost_share)

        def finish() -> Batch:
            crops_BTHW3 = move_pixels(stored(), [*map(feed.send, staged_parts)], feed.cache.config)
            if self.recipe.lost_share:
                crops_BTHW3 = blanked(crops_BTHW3, feed.send(lost_BT))
            return Batch(crops_BTHW3, *map(feed.send, staged_labels))

        return finish
