"""Penn Action: `labels/0001.mat` beside `frames/0001/000001.jpg`."""

import numpy as np

from spgnn_bench.data.clips import Clip, Dataset, Split
from spgnn_bench.data.media import Pictures
from spgnn_bench.data.readers.joint_names import to_skeleton
from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.tidying import blank_placeholders

# The data set's page lists the left first, but in its files the first of a pair is the right.
_NAMES = ["head"] + [
    f"{side}_{part}"
    for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("right", "left")
]
_KEYS = ("x", "y", "visibility", "train", "action")


def read(source: Source) -> Dataset | None:
    files = source.with_suffix(".mat")
    if not (
        files := [file for file in files if source.single_file or file.parent.name == "labels"]
    ):
        return None
    from scipy.io import loadmat  # Slow to import, and only this layout needs it.

    dataset = Dataset(source.name, "Penn Action", [])
    joints = source.match_joints(files[0], _NAMES, dataset.ignored_joints)
    for file in files:
        with source.reading(file, "Penn Action labels"):
            labels = loadmat(file, variable_names=_KEYS)
            # MATLAB counts pixels from 1. A joint that is not visible has no usable position.
            points_NK2 = np.stack([labels["x"], labels["y"]], axis=-1).astype(float)
            points_NK2[labels["visibility"] == 0] = np.nan
            keypoints_NJ2 = blank_placeholders(to_skeleton(points_NK2, joints), dataset, 1)
            split: Split = "train" if labels["train"].item() == 1 else "test"
            action = str(np.ravel(labels.get("action", ""))[0])
        folder = source.relative(file.parent.parent / "frames" / file.stem)
        frames_N = np.arange(len(keypoints_NJ2))
        pictures = {frame: f"{folder}/{frame + 1:06d}.jpg" for frame in range(len(frames_N))}
        if pictures:
            media = Pictures(source.root, folder, pictures)
            dataset.clips.append(
                Clip(file.stem, media, frames_N, keypoints_NJ2, split, action=action)
            )
    return dataset
