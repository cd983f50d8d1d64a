"""Frames that the camera is taken to have lost. B = clips, T = frames, N = frames of a split."""

import numpy as np
from torch import Tensor

from spgnn_bench.config import DATA_SEED
from spgnn_bench.data.index import FrameIndex
from spgnn_bench.skeleton import Bools

GREY = 128
_DRAWS, _CLIP_STRIDE = 2**20, 7919


def lost_in_scoring(index: FrameIndex, share: float) -> Bools:
    """Choose by clip and frame, so that every row, seed and length of window loses the same."""
    draws = np.random.default_rng(DATA_SEED).random(_DRAWS, np.float32)
    return draws[(index.clip_N.astype(np.int64) * _CLIP_STRIDE + index.frame_N) % _DRAWS] < share


def blanked(crops_BTHW3: Tensor, lost_BT: Tensor) -> Tensor:
    return crops_BTHW3.masked_fill(lost_BT[..., None, None, None], GREY)
