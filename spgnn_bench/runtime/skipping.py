"""A predictor behind its gate, which runs the trunk on some frames and holds its pose between.

B = streams, T = frames, N = frames that run, J = joints, C = channels, H and W = a stored crop's
size. A view is x, y and side.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spgnn_bench.config import DataConfig
from spgnn_bench.runtime.predictor import Predictor

# cuDNN tunes itself anew for each size of batch, so a card is given only about so many sizes.
BATCH_SIZES = 32


class Held(NamedTuple):
    pose_BTJ3: Tensor
    views_BT3: Tensor
    """The view that each pose is in: that of the last frame that ran."""
    ran_BT: Tensor


class Skipper:
    def __init__(self, predictor: Predictor, config: DataConfig) -> None:
        assert predictor.network.gate
        self.predictor, self.gate = predictor, predictor.network.gate
        margin = (config.stored_px - config.crop_px) // 2
        self._view = slice(margin, margin + config.crop_px)

    @torch.no_grad()
    def __call__(
        self, stored_BTHW3: Tensor, views_BT3: Tensor, fresh_BT: Tensor, state: dict[str, Any]
    ) -> Held:
        """Take a window of each stream. The gate goes on from `state`; the head starts afresh."""
        if not state:
            fresh_BT = torch.cat([torch.ones_like(fresh_BT[:, :1]), fresh_BT[:, 1:]], dim=1)
        ran_BT: Tensor = self.gate(stored_BTHW3, views_BT3, fresh_BT, state.setdefault("gate", {}))
        # The one place where the host waits for a card.
        streams_N, frames_N = ran_BT.nonzero().unbind(dim=1)
        sightings, views = ([state[key]] if key in state else [] for key in ("sightings", "views"))
        if len(streams_N):
            crops_NHW3 = stored_BTHW3[:, :, self._view, self._view][streams_N, frames_N]
            sightings.append(self._see(crops_NHW3, ran_BT.numel()))
            views.append(views_BT3[streams_N, frames_N])
        # Each frame takes its stream's latest, of what was held before and what has just run.
        earlier = len(ran_BT) * ("views" in state)
        new_BT = ran_BT.flatten().cumsum(dim=0).view_as(ran_BT) + (earlier - 1)
        held_B1 = torch.arange(len(ran_BT), device=ran_BT.device)[:, None]
        source_BT = torch.where(ran_BT, new_BT, held_B1).cummax(dim=1).values
        sightings_BTJC, views_BT3 = torch.cat(sightings)[source_BT], torch.cat(views)[source_BT]
        state.update(sightings=sightings_BTJC[:, -1], views=views_BT3[:, -1])
        return Held(self.predictor.correct(sightings_BTJC), views_BT3, ran_BT)

    def _see(self, crops_NHW3: Tensor, most: int) -> Tensor:
        count = len(crops_NHW3)
        if crops_NHW3.is_cuda and (spare := -count % max(most // BATCH_SIZES, 1)):
            crops_NHW3 = torch.cat([crops_NHW3, crops_NHW3[:1].expand(spare, -1, -1, -1)])
        return self.predictor.see(crops_NHW3[:, None])[:count, 0]
