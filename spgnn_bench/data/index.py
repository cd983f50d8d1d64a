"""The frames that a run uses, as flat arrays, and how they join up into stretches of video.

N = frames, J = joints, S = stretches, W = windows, T = frames in a window.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from spgnn_bench.config import DATA_SEED
from spgnn_bench.data.clips import SPLITS, Dataset, Split
from spgnn_bench.skeleton import VIEW_SCALE, Bools, Floats, Ints, tight_boxes

# A split that has too many frames is sampled in pieces of this length.
SAMPLED_STRETCH_FRAMES = 32
# A smaller box has no scale from which to make a view or a tolerance.
MIN_BOX_PX = 2


@dataclass(frozen=True)
class FrameIndex:
    """One row for each person and frame, in the order of the clips."""

    clip_N: Ints
    frame_N: Ints
    split_N: Ints
    stretch_N: Ints
    """Neighbouring rows with the same number are one frame interval apart."""
    keypoints_NJ2: Floats
    mask_area_N: Floats
    centre_N2: Floats
    side_N: Floats
    """With the centre: the square of the original frame that the network sees."""
    slot_N: Ints
    """Where the crop lies in the cache."""

    def __len__(self) -> int:
        return len(self.frame_N)

    def __getitem__(self, rows: Bools | Ints) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def frame_interval(self) -> int:
        """The number of frames from one row of a stretch to the next."""
        gaps = np.diff(self.frame_N)[np.diff(self.stretch_N) == 0]
        return int(gaps[0]) if len(gaps) else 1

    @property
    def share_alone(self) -> float:
        """The share of the frames that are a stretch by themselves."""
        return float((self.stretches[1] == 1).sum() / len(self))

    @property
    def views_N3(self) -> Floats:
        return np.column_stack([self.centre_N2, self.side_N])

    def of(self, *splits: Split) -> Self:
        return self[np.isin(self.split_N, [SPLITS.index(split) for split in splits])]

    def without(self, lost_N: Bools) -> Self:
        """Drop rows. A stretch ends where a frame is lost."""
        return replace(self, stretch_N=self.stretch_N + lost_N.cumsum())[~lost_N]

    @cached_property
    def stretches(self) -> tuple[Ints, Ints]:
        """Return each stretch's first row and its length."""
        start_S = np.flatnonzero(np.diff(self.stretch_N, prepend=-1))
        return start_S, np.diff(start_S, append=len(self))

    def windows(self, length: int) -> tuple[Ints, Ints, Ints]:
        """Tile the stretches: each window's first row, and its stretch's first and last rows."""
        start_S, length_S = self.stretches
        count_S = -(-length_S // length)
        first_W, last_W = start_S.repeat(count_S), (start_S + length_S - 1).repeat(count_S)
        place_W = np.arange(count_S.sum()) - (count_S.cumsum() - count_S).repeat(count_S)
        return first_W + place_W * length, first_W, last_W

    def to_view(self, points_NJ2: Floats) -> Floats:
        """Map the frame's pixels to coordinates that run from -1 to 1 across the view."""
        offset_NJ2 = points_NJ2 - self.centre_N2[:, None]
        return np.asarray(2 * offset_NJ2 / self.side_N[:, None, None], np.float32)

    def to_frame(self, points_NJ2: Floats) -> Floats:
        offset_NJ2 = points_NJ2 * self.side_N[:, None, None] / 2
        return np.asarray(offset_NJ2 + self.centre_N2[:, None], np.float32)


def window_rows(start_W: Ints, last_W: Ints, length: int) -> tuple[Ints, Bools]:
    """Return each window's rows, padded by its stretch's last, and which are not padding."""
    rows_WT = start_W[:, None] + np.arange(length)
    return np.minimum(rows_WT, last_W[:, None]), rows_WT <= last_W[:, None]


def build_index(
    dataset: Dataset, max_frames: int = 0, max_train_frames: int = 0
) -> tuple[FrameIndex, list[str]]:
    """Index the frames to be used, and say which others there are."""
    clips, every = dataset.clips, dataset.frame_interval or 1
    # Thinned clip by clip, since all of Human3.6M's labels at once are 300 MB.
    used = [clip.frames_N % every == 0 if every > 1 else slice(None) for clip in clips]
    pairs = list(zip(clips, used, strict=True))
    frames = [clip.frames_N[rows] for clip, rows in pairs]
    lengths = [len(numbers) for numbers in frames]
    keypoints_NJ2 = np.concatenate([clip.keypoints_NJ2[rows] for clip, rows in pairs])
    clip_N = np.arange(len(clips)).repeat(lengths)
    areas = [
        np.full(length, np.nan, np.float32) if clip.mask_area_N is None else clip.mask_area_N[rows]
        for (clip, rows), length in zip(pairs, lengths, strict=True)
    ]
    centre_N2, size_N2 = tight_boxes(keypoints_NJ2)
    longer_N = np.maximum(size_N2[:, 0], size_N2[:, 1])
    index = FrameIndex(
        clip_N=clip_N,
        frame_N=np.concatenate(frames),
        split_N=np.array([SPLITS.index(clip.split or "train") for clip in clips])[clip_N],
        stretch_N=np.zeros_like(clip_N),
        keypoints_NJ2=keypoints_NJ2,
        mask_area_N=np.concatenate(areas),
        centre_N2=centre_N2,
        side_N=longer_N * np.float32(VIEW_SCALE),
        slot_N=np.zeros_like(clip_N),
    )[longer_N >= MIN_BOX_PX]
    index.stretch_N[:] = _number_stretches(index, dataset.stills)
    notes, usable = [], len(index)
    if boxless := int((longer_N < MIN_BOX_PX).sum()):
        notes.append(f"Left out {boxless:,} frames with too few joints to make a box.")
    test_limit = max_frames or math.inf
    train_limit = min(test_limit, max_train_frames or math.inf)
    if train_limit < math.inf:
        # Validation is scored many times, and would otherwise take longer than training.
        index = _sample(index, {"train": train_limit, "val": train_limit / 5, "test": test_limit})
    if len(index) < usable:
        suffix = "" if max_frames else ", with the whole test split"
        notes.append(f"Uses a sample of {len(index):,} of the {usable:,} frames{suffix}.")
    # Crops are stored in decoding order, so that people who share a video share its one pass.
    numbers: dict[str, int] = {}
    media_C = np.array([numbers.setdefault(clip.media.name, len(numbers)) for clip in clips])
    index.slot_N[np.lexsort((index.frame_N, media_C[index.clip_N]))] = np.arange(len(index))
    return index, notes


def _number_stretches(index: FrameIndex, stills: bool) -> Ints:
    """Start a stretch wherever frames are not the data's usual interval apart."""
    gap_N = np.diff(index.frame_N, prepend=0)
    continues_N = np.diff(index.clip_N, prepend=-1) == 0
    if stills or not continues_N.any():
        return np.arange(len(index))
    gaps, counts = np.unique(gap_N[continues_N], return_counts=True)
    return np.cumsum(~continues_N | (gap_N != gaps[counts.argmax()]))


def _sample(index: FrameIndex, frame_limits: Mapping[Split, float]) -> FrameIndex:
    """Keep randomly chosen pieces of each split, up to about its limit."""
    start_W, _, _ = index.windows(SAMPLED_STRETCH_FRAMES)
    length_W = np.diff(start_W, append=len(index))
    keep_W = np.zeros(len(start_W), bool)
    for split, name in enumerate(SPLITS):
        pieces = np.flatnonzero(index.split_N[start_W] == split)
        pieces = np.random.default_rng([DATA_SEED, split]).permutation(pieces)
        keep_W[pieces[length_W[pieces].cumsum() - length_W[pieces] < frame_limits[name]]] = True
    return index.without(~keep_W.repeat(length_W))
