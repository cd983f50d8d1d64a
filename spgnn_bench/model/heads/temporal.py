"""The baseline head: Pavllo et al.'s residual dilated convolutions over time, made causal.

B = clips, T = frames, J = joints, C = channels.
"""

import torch
from torch import Tensor, nn

from spgnn_bench.config import ModelConfig
from spgnn_bench.model.state import State, part_of
from spgnn_bench.skeleton import JOINTS


class CausalConv(nn.Module):
    """A convolution over this frame and the one `dilation` before it, with norm and dropout.

    A dilation of 0 makes it a 1x1 convolution. It is written as a matrix product, which is
    faster than `Conv1d` on sequences this short.
    """

    def __init__(self, inputs: int, outputs: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.linear = nn.Linear(inputs * (2 if dilation else 1), outputs, bias=False)
        self.finish = nn.Sequential(nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, x_BTC: Tensor, state: State = None) -> Tensor:
        clips, frames, _ = x_BTC.shape
        if self.dilation:
            # The first frame stands in for those before the clip.
            past_BTC = state["past"] if state else x_BTC[:, :1].expand(-1, self.dilation, -1)
            padded_BTC = torch.cat([past_BTC, x_BTC], dim=1)
            if state is not None:
                state["past"] = padded_BTC[:, frames:]
            x_BTC = torch.cat([padded_BTC[:, :frames], x_BTC], dim=-1)
        y_NC: Tensor = self.finish(self.linear(x_BTC.flatten(0, 1)))
        return y_NC.view(clips, frames, -1)


class TemporalHead(nn.Module):
    def __init__(self, config: ModelConfig, inputs: int, clip_frames: int) -> None:
        super().__init__()
        # One vector stands for the whole body here, against one for each joint in the graph head.
        width = 4 * config.head_width
        # Dilations 1, 2, 4... give the widest field of a power of two that fits the clip.
        dilations = [2**level for level in range(clip_frames.bit_length() - 1)]
        first, *later = dilations + [0] * (2 - len(dilations))
        self.entry = CausalConv(len(JOINTS) * inputs, width, first, config.dropout)
        self.blocks = nn.ModuleList(
            nn.ModuleList(CausalConv(width, width, each, config.dropout) for each in (dilation, 0))
            for dilation in later
        )
        self.readout = nn.Linear(width, len(JOINTS) * 3)

    def forward(self, descriptors_BTJC: Tensor, state: State = None) -> Tensor:
        x_BTC = self.entry(descriptors_BTJC.flatten(2), part_of(state, "entry"))
        for number, block in enumerate(self.blocks):
            over_time, mix = block.children()
            x_BTC = x_BTC + mix(over_time(x_BTC, part_of(state, number)))
        correction_BTC: Tensor = self.readout(x_BTC)
        return correction_BTC.view(*descriptors_BTJC.shape[:3], 3)
