"""The trunk: a body that makes features, and the reading of each joint's position from them.

N = frames, J = joints, C = channels, H and W = a map's size, P = its H x W cells.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from spgnn_bench.model.state import State
from spgnn_bench.model.trunks.spiking import SpikingBody
from spgnn_bench.skeleton import JOINTS

# A body is given each level from 0 to 255 less the first, over the second.
MIDDLE, SPREAD = 128, 64
# The side of a heatmap's cell, after two strides of 2.
CELL_PX = 4
# Besides its features, a joint is described by x, y and the height of its heatmap's peak.
DESCRIPTOR_EXTRAS = 3
# A sighting is all that a trunk says of a joint: its pose in these first channels, then its
# descriptor. A pose is x and y, from -1 to 1 across the view, and the confidence's logit.
POSE = 3
# A descriptor's two coordinates are scaled up, so that its many features do not drown them.
POSITION_GAIN = 3


def cell_centres(cells: int, device: torch.device) -> Tensor:
    """Return the view coordinate of the middle of each of `cells` equal columns."""
    return (2 * torch.arange(cells, device=device) + 1) / cells - 1


def heatmaps_from_axes(axes_2W: Tensor) -> Tensor:
    """Multiply a distribution across by one down, for any leading dimensions."""
    return (axes_2W[..., 1, :, None] * axes_2W[..., 0, None, :]).flatten(-2)


def sharpened(log_chances: Tensor, power: float) -> Tensor:
    # The far tail is floored, because a CPU is many times slower on numbers too small for fp32.
    return (power * log_chances.clamp(min=-20)).softmax(dim=-1)


class Expectation(nn.Module):
    """Averages values under each joint's distribution."""

    def forward(self, weights_NJP: Tensor, values_NPC: Tensor) -> Tensor:
        return weights_NJP @ values_NPC

    def count_operations(self, inputs: tuple[Tensor, ...], mean: Tensor) -> dict[str, float]:
        """Report one call's work to the operation counter."""
        weights_NJP, values_NPC = inputs
        dense = mean.numel() * weights_NJP.shape[-1]
        density = int(values_NPC.count_nonzero()) / values_NPC.numel()
        return {"dense_macs": dense, "effective_macs": dense * density}


class SoftArgmax(nn.Module):
    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness
        self.expectation = Expectation()

    def forward(self, logits_NJP: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what the loss is taken on, the heatmaps, and the positions."""
        log_heatmaps_NJP = logits_NJP.log_softmax(dim=-1)
        heatmaps_NJP = sharpened(log_heatmaps_NJP, self.sharpness)
        centres = cell_centres(math.isqrt(logits_NJP.shape[-1]), logits_NJP.device)
        cells_P2 = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).flatten(0, 1)
        return log_heatmaps_NJP, heatmaps_NJP, self.expectation(heatmaps_NJP, cells_P2)


class Trunk(nn.Module):
    def __init__(self, width: int, locator: nn.Module, body: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.heatmaps = nn.Linear(width, len(JOINTS))
        self.locator = locator
        self.pooling = Expectation()
        self.confidence = nn.Linear(width + DESCRIPTOR_EXTRAS, 1)
        # Built last, so that the layers which variants share start from the same weights.
        self.body = body()
        self.hears_head = False
        """Whether the descriptors carry a gradient back, which only `end_to_end` has use for."""

    @property
    def memory(self) -> bool:
        """Whether a frame's features may depend on other frames of its clip."""
        return getattr(self.body, "memory", True) is not False

    def forward(self, crops_N3HW: Tensor, frames: int, state: State) -> tuple[Tensor, Tensor]:
        """Return the log maps that the loss is taken on, and the sightings.

        The body runs in the crops' number format. Positions need, and get, 32 bits.
        """
        dtype = crops_N3HW.dtype
        in_time = (frames, state) if isinstance(self.body, SpikingBody) else ()
        with torch.autocast(crops_N3HW.device.type, dtype, enabled=dtype != torch.float32):
            features_NCHW = self.body(crops_N3HW, *in_time)
        features_NPC = features_NCHW.permute(0, 2, 3, 1).flatten(1, 2).float()
        logits_NJP = self.heatmaps(features_NPC).transpose(1, 2)
        log_maps_NJP, heatmaps_NJP, position_NJ2 = self.locator(logits_NJP)
        with torch.set_grad_enabled(self.hears_head and torch.is_grad_enabled()):
            pooled_NJC = self.pooling(heatmaps_NJP, features_NPC)
            pooled_NJC = nn.functional.layer_norm(pooled_NJC, pooled_NJC.shape[-1:])
            log_peak_NJ1 = heatmaps_NJP.amax(dim=-1, keepdim=True).log()
            parts = [pooled_NJC / 2, POSITION_GAIN * position_NJ2, log_peak_NJ1 + 2]
            descriptors_NJC = torch.cat(parts, dim=-1)
        confidence_NJ1 = self.confidence(descriptors_NJC.detach())
        return log_maps_NJP, torch.cat([position_NJ2, confidence_NJ1, descriptors_NJC], dim=-1)
