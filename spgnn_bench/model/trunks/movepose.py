"""A MovePose-style network, built from the description by Yu et al. (2023), who give no code.

It has a MobileNet-style encoder with large kernels, a decoder of deconvolutions with skip
connections, and coordinate classification. N = frames, J = joints, P = cells, W = bins.
"""

from torch import Tensor, nn

from spgnn_bench.config import ModelConfig
from spgnn_bench.model.trunks.conv import BRANCH_GAIN, ConvLayer
from spgnn_bench.model.trunks.trunk import (
    CELL_PX,
    Expectation,
    cell_centres,
    heatmaps_from_axes,
    sharpened,
)

EXPANSION = 3


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        wide = EXPANSION * inputs
        depthwise = nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide, bias=False)
        self.shortcut = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            ConvLayer(nn.Conv2d(inputs, wide, 1, bias=False), nn.ReLU6(True)),
            ConvLayer(depthwise, nn.ReLU6(True)),
            ConvLayer(
                nn.Conv2d(wide, outputs, 1, bias=False), gain=BRANCH_GAIN if self.shortcut else 1
            ),
        )

    def forward(self, x_NCHW: Tensor) -> Tensor:
        y_NCHW: Tensor = self.layers(x_NCHW)
        return x_NCHW + y_NCHW if self.shortcut else y_NCHW


class MovePoseBody(nn.Module):
    memory = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.stem = nn.Sequential(
            ConvLayer(nn.Conv2d(3, width // 2, 3, 2, 1, bias=False), nn.ReLU6(True)),
            ConvLayer(nn.Conv2d(width // 2, width, 3, 2, 1, bias=False), nn.ReLU6(True)),
            InvertedResidual(width, width, 3),
        )
        self.down = nn.ModuleList(
            nn.Sequential(
                InvertedResidual(level * width, (level + 1) * width, 3, stride=2),
                InvertedResidual((level + 1) * width, (level + 1) * width, 7),
            )
            for level in (1, 2)
        )
        self.up = nn.ModuleList(
            ConvLayer(
                nn.ConvTranspose2d((level + 1) * width, level * width, 4, 2, 1, bias=False),
                nn.ReLU(True),
            )
            for level in (2, 1)
        )
        self.finish = ConvLayer(nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.ReLU(True))

    def forward(self, crops_N3HW: Tensor) -> Tensor:
        maps = [self.stem(crops_N3HW)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        x_NCHW = maps.pop()
        for stage in self.up:
            skip_NCHW = maps.pop()
            size = skip_NCHW.shape[-1]
            x_NCHW = stage(x_NCHW)[..., :size, :size] + skip_NCHW
        features_NCHW: Tensor = self.finish(x_NCHW)
        return features_NCHW


class CoordinateClassifier(nn.Module):
    """Classifies each joint's map into a column and a row of the crop's pixels."""

    def __init__(self, crop_px: int, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness
        self.linear = nn.Linear((crop_px // CELL_PX) ** 2, 2 * crop_px)
        self.expectation = Expectation()

    def forward(self, logits_NJP: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what the loss is taken on, the heatmaps, and the positions."""
        log_axes_NJ2W = self.linear(logits_NJP).unflatten(-1, (2, -1)).log_softmax(dim=-1)
        axes_NJ2W = sharpened(log_axes_NJ2W, self.sharpness)
        bins_W1 = cell_centres(axes_NJ2W.shape[-1], axes_NJ2W.device)[:, None]
        heatmaps_NJP = heatmaps_from_axes(axes_NJ2W.unflatten(-1, (-1, CELL_PX)).sum(-1))
        return log_axes_NJ2W, heatmaps_NJP, self.expectation(axes_NJ2W, bins_W1).squeeze(-1)
