"""The plainest memory: while a frame cannot be trusted, keep the last pose that could.

B = clips, T = frames, J = joints, C = channels.
"""

import torch
from torch import Tensor, nn

from spgnn_bench.model.state import State
from spgnn_bench.model.trunks.trunk import POSITION_GAIN
from spgnn_bench.skeleton import JOINTS


class HoldHead(nn.Module):
    """It learns only its confidence in a frame, so that it is tuned as carefully as its rivals."""

    def __init__(self, inputs: int, position_scale: float) -> None:
        """A correction's x and y will be multiplied by `position_scale`."""
        super().__init__()
        self.scale = POSITION_GAIN * position_scale
        self.readout = nn.Linear(len(JOINTS) * inputs, 1)

    def forward(self, descriptors_BTJC: Tensor, state: State = None) -> Tensor:
        logit_BT11 = self.readout(descriptors_BTJC.flatten(2))[..., None]
        # The choice is blurred in training, to give it a gradient.
        trust_BT11 = logit_BT11.sigmoid() if self.training else (logit_BT11 >= 0).float()
        seen_BTJ2 = descriptors_BTJC[..., -3:-1]
        held = [state["held"] if state else seen_BTJ2[:, 0]]
        for seen_BJ2, trust_B11 in zip(seen_BTJ2.unbind(1), trust_BT11.unbind(1), strict=True):
            held.append(held[-1].lerp(seen_BJ2, trust_B11))
        if state is not None:
            state["held"] = held[-1]
        return nn.functional.pad((torch.stack(held[1:], dim=1) - seen_BTJ2) / self.scale, (0, 1))
