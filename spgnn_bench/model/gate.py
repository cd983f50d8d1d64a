"""Choosing the frames on which the trunk runs: by a leaky neuron, or evenly.

B = streams, T = frames, H and W = a stored crop's size, K = a thumbnail's. A view is x, y and side.
"""

import math
from functools import reduce

import torch
from torch import Tensor, nn

from spgnn_bench.config import DataConfig, NeuronConfig
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.model.state import State, part_of
from spgnn_bench.model.trunks.trunk import cell_centres

THUMBNAIL_PX = 16
# In levels of 255. Without it, a blank wall's noise would be a large change.
MIN_CONTRAST = 4.0
# Two unrelated pictures differ by about their contrast, and half of a change reaches the membrane
# at once. So up to this threshold, a cut fires at once.
MAX_THRESHOLD = 0.4
_IRRESISTIBLE = 1e4


class Gate(nn.Module):
    """Integrates how far the picture has changed, in the view on which the trunk last ran."""

    threshold: Tensor

    def __init__(self, config: DataConfig) -> None:
        super().__init__()
        self.crop_px, self.stored_px = config.crop_px, config.stored_px
        # Pixels are first summed in blocks, of which a thumbnail's cell has a few.
        self.block = math.gcd(max(config.crop_px // THUMBNAIL_PX // 2, 1), config.stored_px)
        self.neuron = Neuron(NeuronConfig())
        self.register_buffer("threshold", torch.tensor(MAX_THRESHOLD))

    @property
    def macs_a_frame(self) -> int:
        """It makes two thumbnails: in the last view, and in case it fires, in the frame's own."""
        side = self.stored_px // self.block
        return self.stored_px**2 + 2 * THUMBNAIL_PX * side * (side + THUMBNAIL_PX)

    def forward(
        self, stored_BTHW3: Tensor, views_BT3: Tensor, fresh_BT: Tensor, state: State
    ) -> Tensor:
        """Return where it fires. A `fresh` frame starts a stretch, and the first ever must be."""
        assert state is not None
        # Green stands for brightness, at a third of the cost.
        green_TBHW = stored_BTHW3[..., 1].transpose(0, 1)
        green_TBHW = green_TBHW.to(torch.float32, memory_format=torch.contiguous_format)
        for axis in (2, 3):
            # On a CPU this is several times faster than `avg_pool2d`.
            green_TBHW = reduce(
                Tensor.add, green_TBHW.unflatten(axis, (-1, self.block)).unbind(axis + 1)
            )
        own_KW = self._averaging(views_BT3.new_zeros(()), views_BT3.new_ones(()))
        own_TBKK = own_KW @ (green_TBHW @ own_KW.T)
        # The change counts as a share of the contrast, and the neuron fires at 1.
        gain_TB = (
            1 / (own_TBKK.flatten(2).std(dim=2) + MIN_CONTRAST * self.block**2) / self.threshold
        )
        kept_TBC = torch.cat(
            [views_BT3.transpose(0, 1), gain_TB[..., None], own_TBKK.flatten(2)], 2
        )
        last_BC, fired = state.get("last", kept_TBC[0]), []
        for green_BHW, now_BC, fresh_B in zip(green_TBHW, kept_TBC, fresh_BT.T, strict=True):
            # Each crop is centred on its own true box, which a skipped frame must not learn from.
            side_B1 = now_BC[:, 2:3]
            shift_B2 = 2 * (last_BC[:, :2] - now_BC[:, :2]) / side_B1
            weights_B2KW = self._averaging(shift_B2, last_BC[:, 2:3] / side_B1)
            seen_BKK = weights_B2KW[:, 1] @ green_BHW @ weights_B2KW[:, 0].mT
            change_B = (seen_BKK.flatten(1) - last_BC[:, 4:]).abs_().mean(dim=1) * last_BC[:, 3]
            current_1B = change_B.masked_fill_(fresh_B, _IRRESISTIBLE)[None]
            fired.append(self.neuron(current_1B, part_of(state, "neuron"))[0] > 0)
            last_BC = torch.where(fired[-1][:, None], now_BC, last_BC)
        state["last"] = last_BC
        return torch.stack(fired, dim=1)

    def _averaging(self, shift: Tensor, scale: Tensor) -> Tensor:
        """Return each block's weight in each cell of another view, along one axis."""
        shift, scale = shift[..., None, None], scale[..., None, None]
        cells_K1 = cell_centres(THUMBNAIL_PX, shift.device)[:, None]
        view, blocks = self.crop_px / self.block, self.stored_px // self.block
        blocks_W = cell_centres(blocks, shift.device) * (blocks / 2)
        cell = scale * (view / THUMBNAIL_PX)
        apart_KW = ((shift + scale * cells_K1) * (view / 2) - blocks_W).abs_()
        return apart_KW.neg_().add_((cell + 1) / 2).clamp_(0, 1).div_(cell.clamp(min=1))


class EvenSkipping(nn.Module):
    macs_a_frame = 0

    def __init__(self, every: int) -> None:
        super().__init__()
        self.every = every

    def forward(self, _: Tensor, __: Tensor, fresh_BT: Tensor, state: State) -> Tensor:
        assert state is not None
        age_B, ages = state.get("age", fresh_BT[:, 0].long()), []
        for fresh_B in fresh_BT.T:
            ages.append(age_B := (age_B + 1).masked_fill_(fresh_B, 0))
        state["age"] = age_B
        return torch.stack(ages, dim=1) % self.every == 0
