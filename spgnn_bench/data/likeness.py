"""Whether two frames with like labels are also nearly the same picture.

Only the surroundings of the joints are compared, so a studio's walls count for little.
P = pairs, J = joints, K = spots around a joint, S = all the spots, H = W = a patch's pixels.
"""

from collections.abc import Callable

import cv2
import numpy as np

from spgnn_bench.data.clips import Image
from spgnn_bench.data.lookalikes import Lookalikes
from spgnn_bench.skeleton import Bools, Floats, Ints, labelled

Patches = Callable[[Ints], Image]
"""Returns the patch of each of these rows."""

UNLIKE, AKIN, TWINS = 0, 1, 2
"""Frames that are akin are likely moments of one take."""

PATCH_PX, PAIRS_AT_ONCE = 48, 256
_SPOTS_K2 = np.mgrid[-0.12:0.12:5j, -0.12:0.12:5j].reshape(2, -1).T.astype(np.float32)
# Detail is cut off at this many levels, so that faint texture counts as much as a bold outline.
DETAIL_LEVELS = 8
# The least correlation of detail. Different people in one lab reach 0.66, a person's next frame
# is usually at 0.83, and a JPEG of low quality at 0.95.
MIN_LIKENESS = {AKIN: 0.7, TWINS: 0.88}
# A limb that has moved before the same wall changes a few spots by much: by this many standard
# deviations. Twins have at most this share of such spots.
CHANGE, MAX_CHANGED = 1.0, 0.01
# Labels that agree this closely are copies, and their pictures need only be akin.
COPY_MISFIT = 0.008
# Fewer joints than this can be laid on almost any others.
MIN_JOINTS = 6
# On a plain ground, where this share is of one level, all figures in one pose look alike.
PLAIN_SHARE, SAME_LEVELS, PLAIN_LIKENESS = 0.5, 2, 0.93


def patch_of(view: Image) -> Image:
    grey = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (PATCH_PX, PATCH_PX)), np.uint8)


def judge(pairs: Lookalikes, poses_NJ2: Floats, patches: Patches) -> Ints:
    """Grade each pair as UNLIKE, AKIN or TWINS."""
    # The joints that the data lacks would only take time.
    poses_NJ2 = poses_NJ2[:, labelled(poses_NJ2).any(axis=0)]
    usual_J2 = np.median(np.nan_to_num(poses_NJ2[:: len(poses_NJ2) // 1000 + 1]), axis=0)
    grade_P = np.full(len(pairs.one_P), UNLIKE)
    # A frame's pairs are judged together, so that its patch is made once.
    order = np.argsort(pairs.one_P, kind="stable")
    for start in range(0, len(order), PAIRS_AT_ONCE):
        some = pairs.rows(rows := order[start : start + PAIRS_AT_ONCE])
        grade_P[rows] = _grade(some, poses_NJ2[some.one_P], usual_J2, patches)
    return grade_P


def _grade(pairs: Lookalikes, pose_PJ2: Floats, usual_J2: Floats, patches: Patches) -> Ints:
    known_PJ, pose_PJ2 = labelled(pose_PJ2), np.nan_to_num(pose_PJ2)
    first_PHW, second_PHW = (
        patches(rows)[places]
        for rows, places in (np.unique(side, return_inverse=True) for side in pairs[:2])
    )
    spots_PS2 = (pose_PJ2[:, :, None] + _SPOTS_K2).reshape(len(pose_PJ2), -1, 2)
    first_PJK = _levels(first_PHW, spots_PS2)
    second_PJK = _levels(second_PHW, spots_PS2 @ pairs.map_P32[:, :2] + pairs.map_P32[:, 2:])
    likeness_P = _correlation(_detail(first_PJK, known_PJ), _detail(second_PJK, known_PJ))
    grade_P = np.full(len(likeness_P), UNLIKE)
    if not len(akin := np.flatnonzero(likeness_P > MIN_LIKENESS[AKIN])):
        return grade_P

    # From here on, A = the pairs that are at least akin.
    unchanged_A = _unchanged(first_PJK[akin], second_PJK[akin], known_PJ[akin])
    first_AS, second_AS = (
        np.sort(patch_PHW[akin, ::3, ::3].reshape(len(akin), -1).astype(np.int16))
        for patch_PHW in (first_PHW, second_PHW)
    )
    ground_A1 = first_AS[:, first_AS.shape[1] // 2, None]
    textured_A = (abs(first_AS - ground_A1) <= SAME_LEVELS).mean(axis=1) < PLAIN_SHARE
    as_bright_A = abs(second_AS[:, first_AS.shape[1] // 2] - ground_A1[:, 0]) <= SAME_LEVELS
    enough_A, close_A = known_PJ[akin].sum(axis=1) >= MIN_JOINTS, pairs.misfit_P[akin] < COPY_MISFIT
    telling_A = np.where(
        textured_A,
        enough_A | close_A,
        as_bright_A & (close_A | (likeness_P[akin] > PLAIN_LIKENESS)),
    )
    alike_A = (likeness_P[akin] > MIN_LIKENESS[TWINS]) & unchanged_A & telling_A
    # Where most of the data is in one pose, to share that pose is no sign of a copy.
    rare_A = abs(pose_PJ2[akin] - usual_J2).max(axis=(1, 2)) > COPY_MISFIT
    copied_A = close_A & enough_A & rare_A
    grade_P[akin] = np.select([alike_A | copied_A, textured_A & enough_A], [TWINS, AKIN], UNLIKE)
    return grade_P


def _levels(patches_PHW: Image, spots_PS2: Floats) -> Floats:
    """Read each patch at its own spots, in one call, from all of them stacked."""
    x_PS, y_PS = ((spots_PS2 + 1) * (PATCH_PX / 2) - 0.5).clip(0, PATCH_PX - 1).transpose(2, 0, 1)
    y_PS = y_PS + PATCH_PX * np.arange(len(patches_PHW), dtype=np.float32)[:, None]
    levels = cv2.remap(patches_PHW.reshape(-1, PATCH_PX), x_PS.copy(), y_PS, cv2.INTER_LINEAR)
    return levels.reshape(len(patches_PHW), -1, len(_SPOTS_K2)).astype(np.float32)


def _detail(levels_PJK: Floats, known_PJ: Bools) -> Floats:
    """Return the steps from each spot to the next, down and across."""
    steps = [levels_PJK[..., step:] - levels_PJK[..., :-step] for step in (1, 5)]
    return np.dstack(steps).clip(-DETAIL_LEVELS, DETAIL_LEVELS) * known_PJ[..., None]


def _correlation(one_PJK: Floats, other_PJK: Floats) -> Floats:
    both, first, second = (
        np.einsum("pjk,pjk->p", *two)
        for two in ((one_PJK, other_PJK), (one_PJK, one_PJK), (other_PJK, other_PJK))
    )
    return both / np.sqrt(first * second).clip(1)


def _unchanged(first_PJK: Floats, second_PJK: Floats, known_PJ: Bools) -> Bools:
    """Tell where hardly a spot differs, once brightness and contrast are made equal."""
    known_PJK = np.broadcast_to(known_PJ[..., None], first_PJK.shape)
    one_PJK, other_PJK = (
        (levels - levels.mean((1, 2), where=known_PJK, keepdims=True))
        / levels.std((1, 2), where=known_PJK, keepdims=True).clip(1)
        for levels in (first_PJK, second_PJK)
    )
    return (abs(one_PJK - other_PJK) > CHANGE).mean((1, 2), where=known_PJK) <= MAX_CHANGED
