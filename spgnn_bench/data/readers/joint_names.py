"""Matching other people's joint names to ours."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spgnn_bench.config.variants import read_toml
from spgnn_bench.errors import InputError, unknown
from spgnn_bench.skeleton import INDEX, JOINTS, Floats

_PARTS = {name.rpartition("_")[2]: name.rpartition("_")[2] for name in JOINTS} | {
    "sho": "shoulder", "elb": "elbow", "wri": "wrist", "kne": "knee", "ank": "ankle",
}  # fmt: skip
_SIDES = {"left": "left_", "l": "left_", "right": "right_", "r": "right_", "": ""}
_SPELLINGS = {
    spelling: INDEX[side + part]
    for written_side, side in _SIDES.items()
    for written_part, part in _PARTS.items()
    for spelling in (written_side + written_part, written_part + written_side)
    if side + part in INDEX
}
COCO_NAMES = ["nose"] + [
    f"{side}_{part}"
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]


def plain(name: str) -> str:
    """Reduce a name to its lower-case letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def match_joint(name: str, own_names: Mapping[str, int | None] | None = None) -> int | None:
    """Return our index for a name. The user's `own_names`, in plain form, take precedence."""
    key = plain(name)
    return own_names[key] if own_names and key in own_names else _SPELLINGS.get(key)


def read_joint_map(file: Path) -> dict[str, int | None]:
    """Read lines like `LHand = "left_wrist"`. An empty value drops a joint."""
    pairs = read_toml(file)
    own_names = {}
    for theirs, ours in (
        pairs["joints"] if isinstance(pairs.get("joints"), dict) else pairs
    ).items():
        own_names[plain(theirs)] = match_joint(str(ours))
        if ours != "" and own_names[plain(theirs)] is None:
            raise InputError(f"{file}, '{theirs}': {unknown('joint', str(ours), JOINTS)}")
    return own_names


def to_skeleton(points_NK2: ArrayLike, joints_K: Sequence[int | None]) -> Floats:
    """Move each of a file's K joints to its place in ours. The rest are left unlabelled."""
    given_NK2 = np.asarray(points_NK2)
    theirs = [place for place, ours in enumerate(joints_K) if ours is not None]
    ours = [joint for joint in joints_K if joint is not None]
    if given_NK2.shape[1:] != (len(joints_K), 2):
        raise ValueError(f"its points are shaped {given_NK2.shape}, not (N, {len(joints_K)}, 2)")
    keypoints_NJ2 = np.full((len(given_NK2), len(JOINTS), 2), np.nan, np.float32)
    keypoints_NJ2[:, ours] = given_NK2[:, theirs]
    # Half a point is no point, and an infinite one is none either.
    keypoints_NJ2[~np.isfinite(keypoints_NJ2[..., 0] + keypoints_NJ2[..., 1])] = np.nan
    return keypoints_NJ2
