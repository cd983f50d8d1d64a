"""A gate on a whole split: where it fires, its threshold, and real frames to measure it on.

N = frames of a split, S = stretches, B = stretches in a batch, T = frames.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from spgnn_bench.data.index import window_rows
from spgnn_bench.model.gate import MAX_THRESHOLD, EvenSkipping, Gate
from spgnn_bench.runtime.views import SplitViews
from spgnn_bench.skeleton import Bools

STREAMS, CHUNK_FRAMES = 64, 8
MIN_THRESHOLD, BISECTIONS = 1e-3, 10
# A threshold is fitted on at most so many pieces of video, and a tape is made of such pieces.
PIECE_FRAMES, MAX_PIECES = 128, 128
TAPE_FRAMES = 768


@torch.no_grad()
def frames_run(gate: Gate | EvenSkipping, views: SplitViews) -> Bools:
    """The gate keeps its state through a whole stretch, and not only through a window."""
    (start_S, length_S), feed = views.index.stretches, views.feed
    ran_N, views_N3 = np.zeros(len(views.index), bool), views.index.views_N3
    # Stretches of like length go together, so that little is padding.
    size_S = np.log2(length_S).astype(int)
    for alike in (np.flatnonzero(size_S == size) for size in np.unique(size_S)):
        for chosen in np.array_split(alike, math.ceil(len(alike) / STREAMS)):
            start_B, state = start_S[chosen], dict[str, object]()
            for step in range(0, length_S[chosen].max(), CHUNK_FRAMES):
                frames = min(CHUNK_FRAMES, int(length_S[chosen].max()) - step)
                rows_BT, real_BT = window_rows(
                    start_B + step, start_B + length_S[chosen] - 1, frames
                )
                about = (views_N3[rows_BT], real_BT & (rows_BT == start_B[:, None]))
                stored = views.load(rows_BT, margins=True)()
                ran_BT = gate(stored, *(feed.send(feed.stage(x)) for x in about), state)
                ran_N[rows_BT[real_BT]] = ran_BT.cpu().numpy()[real_BT]
    return ran_N


def holding(views: SplitViews, ran_N: Bools) -> SplitViews:
    """Return views in which a skipped frame has the crop and the box of the last that ran."""
    index, source_N = views.index, np.maximum.accumulate(np.arange(len(ran_N)) * ran_N)
    held = {x: getattr(index, x)[source_N] for x in ("frame_N", "centre_N2", "side_N", "slot_N")}
    return views.of(replace(index, **held))


def fit_threshold(gate: Gate, views: SplitViews, share: float) -> None:
    """Leave the gate at the lowest threshold with which it runs no more than that share."""
    pieces = SplitViews(views.index, views.feed, PIECE_FRAMES, views.lost_share).spread(MAX_PIECES)
    low, high = MIN_THRESHOLD, MAX_THRESHOLD
    for _ in range(BISECTIONS):
        gate.threshold.fill_(middle := math.sqrt(low * high))
        low, high = (middle, high) if frames_run(gate, pieces).mean() > share else (low, middle)
    gate.threshold.fill_(high)


def tape(views: SplitViews, ran_N: Bools) -> dict[str, Tensor]:
    """Return consecutive frames on which the trunk runs about as often as on the whole split."""
    start_W, _, _ = views.index.windows(PIECE_FRAMES)
    length_W = np.diff(start_W, append=len(ran_N))
    # Pieces are taken evenly from the stillest to the busiest.
    order_W = np.argsort(np.add.reduceat(ran_N.astype(int), start_W) / length_W, kind="stable")
    count = min(math.ceil(TAPE_FRAMES / length_W.mean()), len(start_W))
    chosen = np.sort(order_W[((np.arange(count) + 0.5) * len(order_W) / count).astype(int)])
    rows_N = np.concatenate([*map(np.arange, start_W[chosen], (start_W + length_W)[chosen])])
    return {
        "tape.crops": views.load(rows_N[None], margins=True)()[0],
        "tape.views": torch.from_numpy(views.index.views_N3[rows_N]),
        "tape.fresh": torch.from_numpy(np.isin(rows_N, start_W)),
    }
