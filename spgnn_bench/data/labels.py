"""Labels written out in our own CSV form."""

import csv
from collections.abc import Iterable
from itertools import groupby
from typing import TextIO

import numpy as np

from spgnn_bench.data.clips import SPLITS, Clip, Dataset
from spgnn_bench.files import guard_cell
from spgnn_bench.skeleton import JOINTS, Floats, labelled

JOINT_COLUMNS = [f"{joint}_{axis}" for joint in JOINTS for axis in "xy"]
PREDICTION_COLUMNS = ["frame", "person", *JOINT_COLUMNS, *(f"{j}_confidence" for j in JOINTS)]


def number_cells(values: Floats) -> Iterable[str]:
    """Write each number with the fewest digits that read back as the same 32-bit float."""
    return ("" if text == "nan" else text for text in values.ravel().astype(str).tolist())


def _place(clip: Clip) -> tuple[int, str, int, str]:
    split = SPLITS.index(clip.split) if clip.split else len(SPLITS)
    return split, clip.name, len(clip.person), clip.person


def write_labels(dataset: Dataset, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["split", "clip", "frame", "person", "subject", "action", *JOINT_COLUMNS])
    for _, group in groupby(sorted(dataset.clips, key=_place), _place):
        # One person is several clips where the action changes along the video.
        rows = [
            (int(clip.frames_N[row]), row, clip)
            for clip in group
            for row in np.flatnonzero(labelled(clip.keypoints_NJ2).any(axis=1))
        ]
        for frame, row, clip in sorted(rows, key=lambda entry: entry[0]):
            tags = map(guard_cell, (clip.person, clip.subject, clip.action))
            cells = number_cells(clip.keypoints_NJ2[row])
            writer.writerow([clip.split, guard_cell(clip.name), frame, *tags, *cells])
