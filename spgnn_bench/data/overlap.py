"""Data for pretraining must not hold what the main data is validated and tested on."""

import numpy as np

from spgnn_bench.config import DataConfig
from spgnn_bench.data.clips import Clip, Image, some_of
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.data.likeness import TWINS, judge
from spgnn_bench.data.lookalikes import find_lookalikes
from spgnn_bench.data.prepare import PreparedData
from spgnn_bench.data.splits import subject_of
from spgnn_bench.data.twins import name_pairs
from spgnn_bench.errors import InputError
from spgnn_bench.skeleton import Ints

_REMEDY = "That would inflate the scores. Remove these from it, or pretrain on other data"


def require_no_shared_media(pretraining: PreparedData, main: PreparedData) -> None:
    """Refuse the same files and, within one data set, the same subjects. Nothing is decoded."""
    learned = {pretraining.signatures[c.media.name]: c.media.name for c in _learned(pretraining)}
    shared = {
        f"{learned[signature]} is its {clip.media.name} ({clip.split})": None
        for clip in _held_out(main)
        if (signature := main.signatures[clip.media.name]) and signature in learned
    }
    one_set = (pretraining.dataset.human36m and main.dataset.human36m) or any(
        {*pretraining.signatures.values()} & {*main.signatures.values()}
    )
    if found := [*shared] or (one_set and _shared_subjects(pretraining, main)):
        raise InputError(f"{_finding(pretraining, main, some_of(found, 3))}. {_REMEDY}.")


def require_no_overlap(
    pretraining: PreparedData, main: PreparedData, config: DataConfig
) -> list[str]:
    """Refuse any overlap between two decoded data sets. Return a note if that was overruled."""
    require_no_shared_media(pretraining, main)
    # A name is weak evidence: two folders called `data` may each have a subject 1.
    namesakes = pretraining.dataset.name == main.dataset.name
    found = some_of(_shared_subjects(pretraining, main), 3) if namesakes else ""
    if found := found or _twins(pretraining, main):
        return [Doubt("overlap", _finding(pretraining, main, found), _REMEDY).note(config)]
    return []


def _learned(data: PreparedData) -> list[Clip]:
    return [clip for clip in data.dataset.clips if clip.split != "test"]


def _held_out(data: PreparedData) -> list[Clip]:
    return [clip for clip in data.dataset.clips if clip.split != "train"]


def _finding(pretraining: PreparedData, main: PreparedData, examples: str) -> str:
    return (
        f"The pretraining data {pretraining.dataset.name} overlaps the validation or test split "
        f"of {main.dataset.name}: {examples}"
    )


def _shared_subjects(pretraining: PreparedData, main: PreparedData) -> list[str]:
    learned = {subject_of(clip) for clip in _learned(pretraining)} - {""}
    shared = {clip.subject for clip in _held_out(main) if subject_of(clip) in learned}
    return [f"subject '{subject}' is in both" for subject in sorted(shared)]


def _twins(pretraining: PreparedData, main: PreparedData) -> str:
    learned, held_out = pretraining.index.of("train", "val"), main.index.of("val", "test")
    both, first = (learned, held_out), len(learned)
    poses_NJ2 = np.concatenate([index.to_view(index.keypoints_NJ2) for index in both])
    side_N = np.repeat([0, 1], [first, len(held_out)])
    views_N3 = np.concatenate([index.views_N3 for index in both])
    pairs = find_lookalikes(poses_NJ2, views_N3, side_N, np.zeros_like(side_N))

    def patches(rows: Ints) -> Image:
        # The rows that are asked for at once are all of one side.
        if rows[0] < first:
            return pretraining.cache.patches(learned.slot_N[rows])
        return main.cache.patches(held_out.slot_N[rows - first])

    twins = pairs.rows(judge(pairs, poses_NJ2, patches) == TWINS)
    if not len(twins.one_P):
        return ""
    rows_P2 = np.column_stack([twins.other_P, twins.one_P - first])
    examples = name_pairs(rows_P2, (pretraining.dataset, learned), (main.dataset, held_out))
    return f"{len(set(twins.one_P)):,} frames there have a near twin in it, as {examples}"
