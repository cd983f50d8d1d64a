"""Labels that no body could have, as a wrong order of joints or the wrong units give.

N = frames, J = joints, B = bones, O = orders of the joints.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from spgnn_bench.data.clips import SPLITS, Clip, Dataset, some_of
from spgnn_bench.data.doubts import Doubt
from spgnn_bench.skeleton import INDEX, JOINTS, SIDES, Floats, Ints, tight_boxes

# Usual lengths in a picture, in lengths of the trunk. A limb is on each side.
_LIMBS = {
    ("shoulder", "hip"): 1.0, ("shoulder", "elbow"): 0.55, ("elbow", "wrist"): 0.47,
    ("hip", "knee"): 0.8, ("knee", "ankle"): 0.77,
}  # fmt: skip
# These vanish in profile, so they can only be too long.
_SPANS = {
    ("left_shoulder", "right_shoulder"): 0.8, ("left_hip", "right_hip"): 0.55,
    ("nose", "left_shoulder"): 0.7, ("nose", "right_shoulder"): 0.7,
    ("neck", "left_shoulder"): 0.5, ("neck", "right_shoulder"): 0.5,
    ("nose", "left_eye"): 0.2, ("nose", "right_eye"): 0.2,
    ("nose", "left_ear"): 0.35, ("nose", "right_ear"): 0.35,
}  # fmt: skip
_BONES = {(f"{s}_{a}", f"{s}_{b}"): n for (a, b), n in _LIMBS.items() for s in SIDES} | _SPANS
_ENDS_B2 = np.array([[INDEX[name] for name in ends] for ends in _BONES])
_LOG_LENGTH_B = np.log(list(_BONES.values()))
_IS_LIMB_B = np.array([ends not in _SPANS for ends in _BONES])

FRAMES_TRIED, MIN_LIMBS, STARTS = 500, 4, 12
# A split is judged by itself, besides the whole, if it has this many frames.
MIN_FRAMES = 30
# The misfit is the bones' mean error, as a logarithm of their lengths: about 0.05 in real data.
# One posture can be far off, so labels are wrong only if another order gains this much, in a
# better fit and shorter bones. A few frames can gain more by chance, so they are given the
# benefit of the doubt if their joints were named.
MAX_MISFIT, MAX_GAIN, MAX_GAIN_OF_FEW = 0.1, 0.25, 0.55
FEW_FRAMES = 10
MAX_TWISTED_SHARE = 0.8


def doubts_about(dataset: Dataset) -> list[Doubt]:
    if normalised := _looking_normalised(dataset):
        finding = f"The coordinates of {some_of(normalised)} in {dataset.name} look normalised"
        remedy = "Multiply them by the frame's width and height, to make them pixels"
        return [Doubt("normalised", finding, remedy)]
    parts = {f"{dataset.name}": dataset.clips} | {
        f"the {split} split of {dataset.name}": [c for c in dataset.clips if c.split == split]
        for split in SPLITS
    }
    for name, clips in parts.items():
        poses_NJ2 = _sample(clips)
        enough = clips is dataset.clips or len(poses_NJ2) >= MIN_FRAMES
        if enough and (fault := impossible(poses_NJ2, dataset.order_assumed)):
            remedy = (
                "The joints may be in another order than was stated or assumed. Look at "
                "`spgnn-bench data preview`, and say which is which in a joints.toml"
            )
            return [Doubt("skeleton", f"No body has the skeletons of {name}: {fault}", remedy)]
    return []


def _looking_normalised(dataset: Dataset) -> list[str]:
    """Name the clips in which every coordinate of several joints lies about between 0 and 1."""
    suspects = (clip for clip in dataset.clips if not (abs(clip.keypoints_NJ2[0]) > 2).any())
    return [
        clip.name
        for clip in suspects
        if not (abs(clip.keypoints_NJ2) > 2).any() and np.nansum(abs(clip.keypoints_NJ2) % 1) > 1
    ]


def _sample(clips: list[Clip]) -> Floats:
    clips = clips[:: len(clips) // FRAMES_TRIED + 1]
    each = FRAMES_TRIED // max(len(clips), 1)
    poses = [clip.keypoints_NJ2[:: -(-len(clip.frames_N) // each)] for clip in clips]
    return np.concatenate([np.zeros((0, len(JOINTS), 2), np.float32), *poses])


def impossible(poses_NJ2: Floats, order_assumed: bool = False) -> str | None:
    """Say what is wrong with these poses' usual proportions, if anything is."""
    size_N = tight_boxes(poses_NJ2)[1].max(axis=1)
    poses_NJ2 = poses_NJ2[size_N > 0] / size_N[size_N > 0, None, None]
    x_NJ, y_NJ = poses_NJ2[..., 0], poses_NJ2[..., 1]
    apart_NJJ = np.hypot(x_NJ[:, None] - x_NJ[..., None], y_NJ[:, None] - y_NJ[..., None])
    usual_JJ = _median(apart_NJJ.clip(0.01)) if len(poses_NJ2) else None
    if usual_JJ is None or np.isfinite(usual_JJ[*_ENDS_B2[_IS_LIMB_B].T]).sum() < MIN_LIMBS:
        return None
    few = len(poses_NJ2) < FEW_FRAMES and not order_assumed
    error_1B, misfit_1, cost_1 = _measure(usual_JJ, np.arange(len(JOINTS))[None])
    allowed = MAX_GAIN_OF_FEW if few else MAX_GAIN
    if misfit_1[0] > MAX_MISFIT and cost_1[0] - _least_cost(usual_JJ) > allowed:
        worst = int(np.nanargmax(abs(error_1B[0])))
        start, end = list(_BONES)[worst]
        times = np.exp(error_1B[0, worst])
        return f"{start} to {end} is {times:.1f} times the length that the other limbs suggest"
    return _twisted(poses_NJ2)


def _median[Scalar: np.floating](values: NDArray[Scalar]) -> NDArray[Scalar]:
    """The median along the first axis of what is not NaN; NaN, without a warning, if nothing."""
    middle = (~np.isnan(values)).sum(axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0]


def _measure(
    usual_JJ: Floats, orders_OJ: Ints
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return, for each order, the bones' errors, the misfit, and a cost of misfit and length."""
    length_OB = usual_JJ[orders_OJ[:, _ENDS_B2[:, 0]], orders_OJ[:, _ENDS_B2[:, 1]]]
    error_OB = np.log(length_OB) - _LOG_LENGTH_B
    error_OB -= _median(error_OB[:, _IS_LIMB_B].T)[:, None]
    error_OB = np.where(_IS_LIMB_B, error_OB, error_OB.clip(0))
    limbs_O = np.isfinite(error_OB[:, _IS_LIMB_B]).sum(axis=1).clip(1)
    misfit_O = np.nansum(abs(error_OB), axis=1) / limbs_O
    return error_OB, misfit_O, misfit_O + np.log(np.nansum(length_OB, axis=1).clip(0.01))


def _least_cost(usual_JJ: Floats) -> float:
    """Swap two joints at a time, while that helps, from several starts."""
    present = np.flatnonzero(np.isfinite(usual_JJ.diagonal()))
    swaps_OJ = np.tile(np.arange(len(JOINTS)), (len(present) * (len(present) - 1) // 2 + 1, 1))
    for swap_J, (one, other) in zip(swaps_OJ[1:], combinations(present, 2), strict=True):
        swap_J[[one, other]] = other, one
    rng, ends = np.random.default_rng(0), []
    order_J = swaps_OJ[0].copy()
    for _ in range(STARTS):
        best = -1
        while best:
            cost_O = _measure(usual_JJ, order_J[swaps_OJ])[2]
            best = int(cost_O.argmin()) if cost_O.min() < cost_O[0] - 1e-4 else 0
            order_J = order_J[swaps_OJ[best]]
        ends.append(float(cost_O[0]))
        order_J[present] = rng.permutation(present)
    return min(ends)


def _twisted(poses_NJ2: Floats) -> str | None:
    """Find legs that are named from the viewer's side and arms from the person's, or the like."""
    shoulders_N2, hips_N2 = (
        poses_NJ2[:, INDEX[f"left_{part}"]] - poses_NJ2[:, INDEX[f"right_{part}"]]
        for part in ("shoulder", "hip")
    )
    # In profile, the two sides may well pass each other.
    facing_N = (np.hypot(*shoulders_N2.T) > 0.15) & (np.hypot(*hips_N2.T) > 0.08)
    crossed_N = (shoulders_N2 * hips_N2).sum(axis=1)[facing_N] < 0
    if (
        len(crossed_N) >= max(FEW_FRAMES, len(poses_NJ2) / 10)
        and crossed_N.mean() > MAX_TWISTED_SHARE
    ):
        return "the left hip is under the right shoulder, and the right hip under the left"
    return None
