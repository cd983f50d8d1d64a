"""Pairs of frames whose labels are nearly one pose, found without comparing all with all.

N = frames, J = joints, D = numbers that describe a pose, P = pairs, B = blocks, L = a block's rows.
"""

from typing import NamedTuple

import numpy as np

from spgnn_bench.config import DATA_SEED
from spgnn_bench.skeleton import JOINTS, MIRROR, Bools, Floats, Ints, labelled

# How far, in halves of the view, the joints of twins may lie apart once they are laid together.
# It is more where both views are of one place, since one picture may have been labelled twice.
MAX_MISFIT, MAX_MISFIT_IN_PLACE = 0.05, 0.15
BLOCK_ROWS, BLOCKS_AT_ONCE, PAIRS_AT_ONCE = 128, 64, 16384
HASH_BITS = 48
# A cropped copy loses its head, hands or feet first.
_TRUNK = [n for n, name in enumerate(JOINTS) if name.endswith(("shoulder", "elbow", "hip", "knee"))]


class Lookalikes(NamedTuple):
    one_P: Ints
    other_P: Ints
    misfit_P: Floats
    map_P32: Floats
    """Takes (x, y, 1) in the one's view to the same spot of the body in the other's."""

    def rows(self, rows: slice | Ints | Bools) -> "Lookalikes":
        return Lookalikes(
            self.one_P[rows], self.other_P[rows], self.misfit_P[rows], self.map_P32[rows]
        )


def find_lookalikes(
    poses_NJ2: Floats, views_N3: Floats, side_N: Ints, subject_N: Ints
) -> Lookalikes:
    """Pair each frame with its likest few on lower sides, which are not of another subject.

    Poses are in the coordinates of the views, each a centre and a side. Subject 0 is unknown.
    """
    rng, count = np.random.default_rng(DATA_SEED), len(side_N)
    plain_ND = np.nan_to_num(poses_NJ2.reshape(count, -1))
    searches = (
        # Neighbouring frames have nearly the same joints in nearly the same place.
        (np.hstack([plain_ND, views_N3[:, :2] / views_N3[:, 2:]]), 2, 0.6),
        (plain_ND, 1, 0.3),
        # A copy may be turned, stretched or mirrored, but its labels are otherwise exact.
        (_shape(poses_NJ2, list(range(len(JOINTS)))), 1, 0.12),
        (_shape(poses_NJ2, _TRUNK), 1, 0.03),
    )
    found = [
        _near_pairs(points_ND, reach, side_N, subject_N, rng)
        for points_ND, passes, reach in searches
        for _ in range(passes)
    ]
    pairs = lay_together(poses_NJ2, *np.divmod(np.unique(np.concatenate(found)), count))
    first_P3, second_P3 = views_N3[pairs.one_P], views_N3[pairs.other_P]
    same_P32 = np.eye(3, 2, dtype=np.float32) * (first_P3[:, 2] / second_P3[:, 2])[:, None, None]
    same_P32[:, 2] = 2 * (first_P3[:, :2] - second_P3[:, :2]) / second_P3[:, 2:]
    in_place_P = abs(same_P32 - np.eye(3, 2)).max(axis=(1, 2)) < MAX_MISFIT_IN_PLACE
    fitted = _likest(pairs, pairs.misfit_P < MAX_MISFIT, 2)
    in_place = _likest(
        pairs._replace(map_P32=same_P32), in_place_P & (pairs.misfit_P < MAX_MISFIT_IN_PLACE), 1
    )
    return Lookalikes._make(np.concatenate([fitted[n], in_place[n]]) for n in range(len(fitted)))


def _likest(pairs: Lookalikes, wanted_P: Bools, most: int) -> Lookalikes:
    """Keep, for each frame, the wanted pairs that fit best."""
    pairs = pairs.rows(wanted_P)
    pairs = pairs.rows(np.lexsort((pairs.misfit_P, pairs.one_P)))
    rank_P = np.arange(len(pairs.one_P)) - np.searchsorted(pairs.one_P, pairs.one_P)
    return pairs.rows(rank_P < most)


def _shape(poses_NJ2: Floats, joints: list[int]) -> Floats:
    """Describe poses by numbers that no affine map changes, nor a swap of left and right.

    They are the joints' Mahalanobis distances from their mean.
    """
    x_NJ, y_NJ = (poses_NJ2[:, joints, axis] for axis in (0, 1))
    known_NJ = ~np.isnan(x_NJ)
    count_N1 = known_NJ.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    x_NJ, y_NJ = (np.where(known_NJ, part, 0) for part in (x_NJ, y_NJ))
    x_NJ, y_NJ = (
        (part - part.sum(1, keepdims=True) / count_N1) * known_NJ for part in (x_NJ, y_NJ)
    )
    xx, xy, yy = (
        np.einsum("nj,nj->n", *two)[:, None] for two in ((x_NJ, x_NJ), (x_NJ, y_NJ), (y_NJ, y_NJ))
    )
    squared_NJ = (yy * x_NJ**2 - 2 * xy * x_NJ * y_NJ + xx * y_NJ**2) / (xx * yy - xy**2).clip(1e-6)
    radius_NJ = np.sqrt(squared_NJ.clip(0))
    partner_NJ = radius_NJ[:, [joints.index(MIRROR[joint]) for joint in joints]]
    left_J = ["left" in JOINTS[joint] for joint in joints]
    return np.where(left_J, np.maximum(radius_NJ, partner_NJ), np.minimum(radius_NJ, partner_NJ))


def _near_pairs(
    points_ND: Floats, reach: float, side_N: Ints, subject_N: Ints, rng: np.random.Generator
) -> Ints:
    """Return `one * N + other` for each row and its nearest other, if that is within reach.

    Rows are sorted by which side of random planes they lie on, which brings near ones together.
    Each is then compared only within its block of that order.
    """
    count = len(points_ND)
    points_ND = points_ND - points_ND.mean(axis=0)
    planes_DH = rng.standard_normal((points_ND.shape[1], HASH_BITS), np.float32)
    shuffled = rng.permutation(count)
    code_N = np.zeros((count, 8), np.uint8)
    code_N[:, : HASH_BITS // 8] = np.packbits(points_ND @ planes_DH > 0, axis=1)
    order = shuffled[np.argsort(code_N.view(">u8")[shuffled, 0], kind="stable")]
    rows_BL = np.resize(order, (-(-count // BLOCK_ROWS), BLOCK_ROWS))
    found = []
    for start in range(0, len(rows_BL), BLOCKS_AT_ONCE):
        rows = rows_BL[start : start + BLOCKS_AT_ONCE]
        points_BLD, side_BL, subject_BL = points_ND[rows], side_N[rows], subject_N[rows]
        half_BL = np.einsum("bld,bld->bl", points_BLD, points_BLD) / 2
        # This is largest for the nearest: it is (|a|^2 - |a - b|^2) / 2.
        nearness_BLL = points_BLD @ points_BLD.swapaxes(1, 2) - half_BL[:, None]
        barred_BLL = side_BL[..., None] <= side_BL[:, None]
        if subject_BL.any():
            one, other = subject_BL[..., None], subject_BL[:, None]
            barred_BLL |= (one != other) & (one > 0) & (other > 0)
        nearness_BLL -= barred_BLL * np.float32(1e9)
        best_BL1 = nearness_BLL.argmax(axis=2, keepdims=True)
        near_BL = half_BL - np.take_along_axis(nearness_BLL, best_BL1, 2)[..., 0] < reach**2 / 2
        found.append((rows * count + np.take_along_axis(rows, best_BL1[..., 0], 1))[near_BL])
    return np.concatenate(found)


def lay_together(poses_NJ2: Floats, one_P: Ints, other_P: Ints) -> Lookalikes:
    """Fit each one's joints to the other's, as they are and with left and right swapped."""
    misfit_P, map_P32 = np.empty(len(one_P), np.float32), np.empty((len(one_P), 3, 2), np.float32)
    for start in range(0, len(one_P), PAIRS_AT_ONCE):
        part = slice(start, start + PAIRS_AT_ONCE)
        first_PJ2, second_PJ2 = poses_NJ2[one_P[part]], poses_NJ2[other_P[part]]
        straight, swapped = _fit(first_PJ2, second_PJ2), _fit(first_PJ2, second_PJ2[:, MIRROR])
        # A body is nearly symmetric, so the mirror must fit clearly better.
        mirrored_P = swapped[0] < straight[0] / 2
        misfit_P[part] = np.where(mirrored_P, swapped[0], straight[0])
        map_P32[part] = np.where(mirrored_P[:, None, None], swapped[1], straight[1])
    return Lookalikes(one_P, other_P, misfit_P, map_P32)


def _fit(first_PJ2: Floats, second_PJ2: Floats) -> tuple[Floats, Floats]:
    """Return the misfit and the affine map of least squares, over the joints that both have."""
    shared_PJ1 = (labelled(first_PJ2) & labelled(second_PJ2))[..., None]
    from_PJ3 = np.where(shared_PJ1, np.dstack([first_PJ2, shared_PJ1]), 0)
    to_PJ2 = np.where(shared_PJ1, second_PJ2, 0)
    # What two joints, or joints in a line, leave open stays as it is.
    pull_33 = np.eye(3, dtype=np.float32) * 1e-4
    from_P3J = from_PJ3.swapaxes(1, 2)
    map_P32 = np.linalg.solve(from_P3J @ from_PJ3 + pull_33, from_P3J @ to_PJ2 + pull_33[:, :2])
    error_PJ2, count_P = from_PJ3 @ map_P32 - to_PJ2, shared_PJ1.sum(axis=(1, 2))
    # Any three joints fit exactly.
    misfit_P = np.sqrt(np.einsum("pjc,pjc->p", error_PJ2, error_PJ2) / (count_P - 3).clip(1))
    return np.where(count_P > 1, misfit_P, np.inf), map_P32
