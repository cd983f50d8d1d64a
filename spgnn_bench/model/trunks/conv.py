"""The paper's convolutions: eleven with ReLU, then the receptive field module.

N = frames, C = channels, H and W = a map's size.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spgnn_bench.config import TRUNK_LAYERS, ModelConfig

KERNEL = 3
# A layer beside a shortcut starts out small, so that a deep stack learns from its first steps.
BRANCH_GAIN = 0.2


class LayerShape(NamedTuple):
    inputs: int
    outputs: int
    stride: int
    dilation: int

    def conv(self) -> nn.Conv2d:
        dilation = self.dilation
        return nn.Conv2d(*self[:2], KERNEL, self.stride, dilation, dilation, bias=False)


def layer_shapes(config: ModelConfig) -> Iterator[LayerShape]:
    width, undilated = config.width, TRUNK_LAYERS - config.dilated_layers
    dilations = [1] * undilated + [2] * config.dilated_layers + [*config.module_dilations]
    yield LayerShape(3, width // 2, 2, dilations[0])
    yield LayerShape(width // 2, width, 2, dilations[1])
    for dilation in dilations[2:]:
        yield LayerShape(width, width, 1, dilation)


def receptive_field_px(config: ModelConfig) -> int | None:
    """Return the width of the pixels that one heatmap cell depends on, for the paper's layers."""
    if config.trunk not in ("conv", "spiking"):
        return None
    field, jump = 1, 1
    for shape in layer_shapes(config):
        field += (KERNEL - 1) * shape.dilation * jump
        jump *= shape.stride
    return field


class _InPlaceElu(torch.autograd.Function):
    """ELU(x) = max(x, 2^(min(x, 0) log2(e)) - 1), which avoids expm1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        negative_branch = x.clamp(max=0).float().mul_(math.log2(math.e)).exp2_().sub_(1)
        x.clamp_(min=negative_branch.to(x.dtype))
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (result,) = ctx.saved_tensors
        return torch.ops.aten.elu_backward(
            gradient, alpha=1, scale=1, input_scale=1, is_result=True, self_or_result=result
        )


class Elu(nn.ELU):
    """In-place ELU that bypasses torch's CPU kernel, whose expm1 takes many times a ReLU's time.

    That kernel would slow training, and bias a table of times against the rows that use ELU.
    """

    def __init__(self) -> None:
        super().__init__(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or torch.compiler.is_exporting():
            return super().forward(x)
        if torch.compiler.is_compiling():
            # The compiler fuses this, but would turn `nn.ELU` into the same expm1.
            return torch.where(x > 0, x, x.clamp(max=0).exp() - 1)
        return _InPlaceElu.apply(x)


class ConvLayer(nn.Module):
    """A convolution, batch norm, an identity shortcut if asked for, and an activation."""

    def __init__(
        self,
        conv: nn.Conv2d | nn.ConvTranspose2d,
        activation: nn.Module | None = None,
        shortcut: bool = False,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.conv = conv
        norm = nn.BatchNorm2d(conv.out_channels)
        nn.init.constant_(norm.weight, gain)
        self.norm: nn.Module = norm
        self.activation = activation or nn.Identity()
        self.shortcut = shortcut

    def forward(self, x_NCHW: Tensor) -> Tensor:
        y_NCHW: Tensor = self.norm(self.conv(x_NCHW))
        if self.shortcut:
            y_NCHW += x_NCHW
        return self.activation(y_NCHW)


class ConvBody(nn.Sequential):
    memory = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        for number, shape in enumerate(layer_shapes(config), start=1):
            elu = number > TRUNK_LAYERS and config.module_activation == "elu"
            activation = Elu() if elu else nn.ReLU(inplace=True)
            shortcut = shape.stride == 1
            self.append(
                ConvLayer(shape.conv(), activation, shortcut, BRANCH_GAIN if shortcut else 1)
            )
