"""Test views in which part of the person cannot be seen, to count phantom joints.

W = windows, T = frames in a window, N = frames, J = joints.
"""

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.metrics import Tally
from spgnn_bench.model.trunks.trunk import cell_centres
from spgnn_bench.runtime.sightings import Sightings
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.skeleton import INDEX, JOINTS, Ints, labelled

MAX_WINDOWS = 512
_LEGS = [INDEX[name] for name in JOINTS if name.endswith(("knee", "ankle"))]
# In view coordinates: the cut lies this far above the highest knee or ankle, but leaves at least
# the top half; and the second person covers all that lies to the right of this line.
CUT_ABOVE_LEGS = 0.1
SECOND_PERSON_FROM = 0.125


def phantoms(sightings: Sightings, test: SplitViews) -> dict[str, tuple[Tally, Ints]]:
    """Tally the hidden joints that are detected all the same, with each frame's clip."""
    windows = test.spread(MAX_WINDOWS)
    joints_NJ2 = windows.index.to_view(windows.index.keypoints_NJ2)
    legs_NK = np.where(labelled(joints_NJ2), joints_NJ2[..., 1], np.inf)[:, _LEGS]
    cut_N = (legs_NK.min(axis=1) - CUT_ABOVE_LEGS).clip(0).astype(np.float32)

    def cut_off_legs(crops_WTHW3: Tensor, chosen: slice) -> Tensor:
        cut_WT1 = torch.from_numpy(cut_N[windows.rows_WT[chosen]][..., None]).to(crops_WTHW3.device)
        above_WTH = cell_centres(crops_WTHW3.shape[2], crops_WTHW3.device) < cut_WT1
        return crops_WTHW3 * above_WTH[..., None, None]

    def add_person(crops_WTHW3: Tensor, chosen: slice) -> Tensor:
        # The middle of a view from half the split away, where its own person stands.
        others_WTHW3 = windows.load(
            np.roll(windows.rows_WT, len(windows.rows_WT) // 2, 0)[chosen]
        )()
        size = crops_WTHW3.shape[3]
        own = round(size * (1 + SECOND_PERSON_FROM) / 2)
        strip_WTHW3 = others_WTHW3[:, :, :, own // 2 : own // 2 + size - own]
        return torch.cat([crops_WTHW3[:, :, :, :own], strip_WTHW3], dim=3)

    views = {
        "phantom_cut_off": (cut_off_legs, joints_NJ2[..., 1] < cut_N[:, None]),
        "phantom_crowded": (add_person, joints_NJ2[..., 0] < SECOND_PERSON_FROM),
    }
    found = {}
    for name, (alter, in_view_NJ) in views.items():
        pose_NJ3, _ = windows.correct(sightings.predictor, sightings.of(name, windows, alter))
        found[name] = windows.judge(pose_NJ3, in_view_NJ).phantoms(), windows.index.clip_N
    return found
