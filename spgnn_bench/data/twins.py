"""Keeping frames that are nearly the same picture on one side of a split.

In a split that we make, they are dealt together. In the user's, the held-out one is left out.
N = frames, C = clips, P = pairs.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from spgnn_bench.config import DataConfig
from spgnn_bench.data.clips import SPLITS, Dataset, original_of, some_of
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.data.likeness import TWINS, Patches, judge
from spgnn_bench.data.lookalikes import MAX_MISFIT, Lookalikes, find_lookalikes, lay_together
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.splits import (
    SPLIT_IT,
    Signatures,
    deal_by_size,
    dealt_clips,
    subject_of,
    tied_groups,
    too_little,
)
from spgnn_bench.skeleton import Bools, Ints

MAX_TWIN_SHARE = 0.1
EXAMPLES = 3


class TwinSearch:
    """The labels' half of the search, which says whose pixels are worth a look."""

    def __init__(self, dataset: Dataset, index: FrameIndex, signatures: Signatures) -> None:
        self.poses_NJ2 = index.to_view(index.keypoints_NJ2)
        # Each group that we deal is a side, and so is each split that the user gave.
        groups = tied_groups(dataset, pool, signatures) if (pool := dealt_clips(dataset)) else []
        side_C = len(groups) + np.array([SPLITS.index(c.split or "train") for c in dataset.clips])
        for number, group in enumerate(groups):
            side_C[group] = number
        numbers = {"": 0}
        subject_C = np.array(
            [numbers.setdefault(subject_of(c), len(numbers)) for c in dataset.clips]
        )
        side_N, subject_N = side_C[index.clip_N], subject_C[index.clip_N]
        self.pairs: Lookalikes = find_lookalikes(self.poses_NJ2, index.views_N3, side_N, subject_N)

        stills = {n: clip.media.name for n, clip in enumerate(dataset.clips) if clip.is_still}
        rows = [(row, stills[n]) for row, n in enumerate(index.clip_N.tolist()) if n in stills]
        same_P2 = _sharing(rows, side_N, lambda name: signatures[name])
        named_P2 = _sharing(rows, side_N, lambda name: ".rf." in name and _file_of(name))
        # Two uploads may have had one name, so the poses must agree too.
        agree_P = lay_together(self.poses_NJ2, *named_P2.T).misfit_P < MAX_MISFIT
        self.copies_P2 = np.concatenate([same_P2, named_P2[agree_P]])

    def links(self, patches: Patches) -> Ints:
        """Return rows of a frame, a like frame on a lower side, and AKIN or TWINS."""
        grade_P = judge(self.pairs, self.poses_NJ2, patches)
        found_P3 = np.column_stack([self.pairs.one_P, self.pairs.other_P, grade_P])[grade_P > 0]
        copies_P3 = np.column_stack([self.copies_P2, np.full(len(self.copies_P2), TWINS)])
        return np.unique(np.concatenate([found_P3, copies_P3]), axis=0)


def may_hold_twins(dataset: Dataset) -> bool:
    """Named subjects never share a split, and a likeness between two of them is no leak."""
    return not all(clip.subject for clip in dataset.clips)


def _file_of(name: str) -> str:
    return original_of(name).rpartition("/")[2]


def _sharing(rows: list[tuple[int, str]], side_N: Ints, key_of: Callable[[str], Hashable]) -> Ints:
    """Pair each row with the row on the lowest side that has its key, if that is not its own."""
    lowest: dict[Hashable, int] = {}
    sides, pairs = side_N.tolist(), []
    for row, name in sorted(rows, key=lambda entry: sides[entry[0]]):
        if (key := key_of(name)) and sides[first := lowest.setdefault(key, row)] < sides[row]:
            pairs.append((row, first))
    return np.array(pairs, np.int64).reshape(-1, 2)


def part_twins(
    dataset: Dataset, index: FrameIndex, signatures: Signatures, links_P3: Ints, config: DataConfig
) -> tuple[Dataset, FrameIndex, Bools]:
    """Return the data with our own splits dealt again if need be, and the rows to leave out."""
    ours_C = np.isin(np.arange(len(dataset.clips)), dealt_clips(dataset))
    ours_P = ours_C[index.clip_N[links_P3[:, 0]]]
    if ours_P.any():
        dataset = _deal_again(dataset, index, signatures, links_P3[ours_P], config)
        split_C = np.array([SPLITS.index(clip.split or "train") for clip in dataset.clips])
        index = replace(index, split_N=split_C[index.clip_N])
    twins_P2 = links_P3[~ours_P & (links_P3[:, 2] == TWINS), :2]
    twin_N = np.isin(np.arange(len(index)), twins_P2[:, 0])
    if not twin_N.any():
        return dataset, index, twin_N
    twins_S, all_S = (
        np.bincount(rows, minlength=3) for rows in (index.split_N[twin_N], index.split_N)
    )
    counts = [f"{twins_S[n]:,} of the {all_S[n]:,} {SPLITS[n]}" for n in np.flatnonzero(twins_S)]
    finding = (
        f"{' and '.join(counts)} frames of {dataset.name} have a near twin in another split: "
        + name_pairs(twins_P2, (dataset, index), (dataset, index))
    )
    if (twins_S > MAX_TWIN_SHARE * all_S).any():
        remedy = (
            f"Over {MAX_TWIN_SHARE:.0%} would inflate the scores. Keep each video and its copies "
            "in one split, or give the data without splits"
        )
        return Doubt("twins", finding, remedy).settle(dataset, config), index, np.zeros_like(twin_N)
    return replace(dataset, notes=[*dataset.notes, f"Left out, as {finding}."]), index, twin_N


def name_pairs(pairs_P2: Ints, *homes: tuple[Dataset, FrameIndex]) -> str:
    """Give examples, each from another two clips. The rows of each column have their own home."""
    clips_P2 = np.column_stack([i.clip_N[r] for (_, i), r in zip(homes, pairs_P2.T, strict=True)])
    firsts = np.unique(clips_P2, axis=0, return_index=True)[1]

    def name(row: int, dataset: Dataset, index: FrameIndex) -> str:
        media, frame = dataset.clips[index.clip_N[row]].media, int(index.frame_N[row])
        return media.files[frame] if isinstance(media, Pictures) else f"{media.name} frame {frame}"

    names = [
        f"{name(one, *homes[0])} is like {name(other, *homes[1])}"
        for one, other in pairs_P2[firsts[:EXAMPLES]]
    ]
    return some_of(names + [""] * (len(firsts) - len(names)), EXAMPLES)


def _deal_again(
    dataset: Dataset, index: FrameIndex, signatures: Signatures, links_P3: Ints, config: DataConfig
) -> Dataset:
    frames_C, pool = np.bincount(index.clip_N, minlength=len(dataset.clips)), dealt_clips(dataset)
    clips_P2 = index.clip_N[links_P3[:, :2]]
    crossing_P = np.not_equal(*index.split_N[links_P3[:, :2]].T)
    still_P = np.array([clip.is_still for clip in dataset.clips])[clips_P2].any(axis=1)
    twins_P = links_P3[:, 2] == TWINS
    # Stills that are merely akin stay together too, unless that ties up most of the data, as it
    # may where all of it was made in one studio.
    for tie_P, most in ((twins_P | still_P, 0.7), (twins_P, 1)):
        if not (crossing_P & tie_P).any():
            return dataset
        groups = tied_groups(dataset, pool, signatures, np.unique(clips_P2[tie_P], axis=0).tolist())
        sizes = [frames_C[group].sum() for group in groups]
        if max(sizes) <= most * sum(sizes) and (dealt := deal_by_size(dataset, groups, frames_C)):
            note = (
                f"Near twins stay in one split, which leaves {np.count_nonzero(sizes):,} groups to "
                "divide: " + ", ".join(_sizes(dealt, frames_C)) + " frames."
            )
            if still_P.any():
                note += " If these are frames of videos, name them by video and number."
            return replace(dealt, notes=[*dataset.notes, note])
    finding = too_little(dataset, "scene", dataset.made_splits, int(np.count_nonzero(sizes)))
    examples = name_pairs(links_P3[twins_P, :2], (dataset, index), (dataset, index))
    doubt = Doubt("twins", f"{finding}, since near twins stay together: {examples}", SPLIT_IT)
    return doubt.settle(dataset, config)


def _sizes(dataset: Dataset, frames_C: Ints) -> list[str]:
    split_C = np.array([clip.split for clip in dataset.clips])
    return [f"{frames_C[split_C == split].sum():,} {split}" for split in SPLITS]
