"""MPII as HRNet and mmpose ship it: a JSON list of people for each split, beside `images/`."""

import json
from collections import Counter

import numpy as np

from spgnn_bench.data.clips import Dataset
from spgnn_bench.data.readers.joint_names import to_skeleton
from spgnn_bench.data.readers.picture_folders import locate_pictures
from spgnn_bench.data.readers.source import Source
from spgnn_bench.data.readers.tidying import blank_placeholders
from spgnn_bench.skeleton import labelled

# Neither the thorax nor the upper neck is taken for our neck, unless a joints.toml says so.
_NAMES = [
    "right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle",
    "pelvis", "thorax", "upper_neck", "head_top",
    "right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist",
]  # fmt: skip
_HEAD_BYTES = 8192


def read(source: Source) -> Dataset | None:
    dataset, found = Dataset(source.name, "MPII", []), False
    for file in source.with_suffix(".json"):
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        # The test file has no joints, and is named as passed over.
        if b'"joints_vis"' not in head or b'"image"' not in head:
            continue
        found = True
        with source.reading(file, "MPII labels"):
            people = json.loads(file.read_bytes())
            points_NK2 = np.array([person["joints"] for person in people], float)
            visible_NK = np.array([person["joints_vis"] for person in people], float) > 0
            points_NK2[~visible_NK] = np.nan
            joints = source.match_joints(file, _NAMES, dataset.ignored_joints)
            keypoints_NJ2 = blank_placeholders(to_skeleton(points_NK2, joints), dataset, 1)
            names = [person["image"] for person in people]
            path_of, split = locate_pictures(source, file, names), source.split_of(file)
        seen: Counter[str] = Counter()
        for row in np.flatnonzero(labelled(keypoints_NJ2).any(axis=1)):
            name, pose_1J2 = names[row], keypoints_NJ2[row : row + 1]
            seen[name] += 1
            dataset.clips.append(
                source.still(name, path_of(name), pose_1J2, split, str(seen[name]))
            )
    return dataset if found else None
