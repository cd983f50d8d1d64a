"""The paper's convolutions in 8 bits: weights by channel, and activations by tensor.

torch computes with the rounded values in floats, on any device. Exported to ONNX, the same modules
become the operators that a runtime executes in integers. N = frames, L = layers.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from spgnn_bench.model.trunks.conv import ConvLayer

LEVELS, MAX_WEIGHT = 255, 127
# Of each layer, the ranges of its input, its convolution and its output are kept.
POINTS = 3


def _from_integers(integers: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return torch.onnx.ops.symbolic(
        "DequantizeLinear",
        (integers, scale, zero),
        {"axis": 0},
        dtype=torch.float32,
        shape=integers.shape,
    )


class Rounding(nn.Module):
    scale: Tensor
    zero: Tensor

    def __init__(self, range_2: Tensor) -> None:
        super().__init__()
        low, high = range_2[0].clamp(max=0), range_2[1].clamp(min=1e-6)
        self.register_buffer("scale", (high - low) / LEVELS)
        self.register_buffer("zero", (-low / self.scale).round().to(torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            given = (x, self.scale, self.zero)
            integers = torch.onnx.ops.symbolic(
                "QuantizeLinear", given, dtype=torch.uint8, shape=x.shape
            )
            return _from_integers(integers, self.scale, self.zero)
        zero = self.zero.float()
        return (x / self.scale).round_().clamp_(-zero, LEVELS - zero).mul_(self.scale)


class Int8Conv(nn.Conv2d):
    bits = 8

    @classmethod
    def of(cls, conv: nn.Module, input_scale: Tensor) -> "Int8Conv":
        """Round a convolution that has its norm folded in, in place."""
        assert isinstance(conv, nn.Conv2d) and conv.bias is not None
        scale_O = conv.weight.detach().abs().amax(dim=(1, 2, 3)).clamp(min=1e-9) / MAX_WEIGHT
        for name, scale, dtype in (
            ("weight", scale_O, torch.int8),
            ("bias", scale_O * input_scale, torch.int32),
        ):
            values = getattr(conv, name).detach()
            steps = scale.view(-1, *[1] * (values.ndim - 1))
            integers = (values / steps).round()
            values.copy_(integers * steps)
            conv.register_buffer(f"{name}_integers", integers.to(dtype).contiguous())
            conv.register_buffer(f"{name}_scale", scale)
            conv.register_buffer(f"{name}_zero", torch.zeros_like(scale, dtype=dtype))
        conv.__class__ = cls
        return conv  # type: ignore[return-value]

    def forward(self, x_NCHW: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return super().forward(x_NCHW)
        weight, bias = (
            _from_integers(*(getattr(self, f"{name}_{x}") for x in ("integers", "scale", "zero")))
            for name in ("weight", "bias")
        )
        return self._conv_forward(x_NCHW, weight, bias)


class Int8Layer(nn.Module):
    def __init__(self, layer: ConvLayer, ranges_32: Tensor) -> None:
        super().__init__()
        given, self.branch, self.result = map(Rounding, ranges_32)
        self.conv = Int8Conv.of(layer.conv, given.scale)
        self.activation, self.shortcut = layer.activation, layer.shortcut

    def forward(self, x_NCHW: Tensor) -> Tensor:
        y_NCHW = self.conv(x_NCHW)
        if self.shortcut:
            y_NCHW = self.branch(y_NCHW) + x_NCHW
        return self.result(self.activation(y_NCHW))


def quantised(body: nn.Module, ranges_L32: Tensor) -> nn.Module:
    """Take over the layers of a folded `ConvBody`."""
    layers = (layer for layer in body.children() if isinstance(layer, ConvLayer))
    return nn.Sequential(Rounding(ranges_L32[0, 0]), *map(Int8Layer, layers, ranges_L32))


def observed_ranges(body: nn.Module, batches_N3HW: Iterable[Tensor]) -> Tensor:
    """Return the least and the most that each layer of a folded `ConvBody` meets, as L x 3 x 2."""
    ranges = []
    for x_NCHW in batches_N3HW:
        for layer in body.children():
            assert isinstance(layer, ConvLayer)
            points = (x_NCHW, layer.conv(x_NCHW), x_NCHW := layer(x_NCHW))
            ranges += [torch.stack([x.min(), x.max()]) for x in points]
    ranges_BL32 = torch.stack(ranges).view(-1, len([*body.children()]), POINTS, 2)
    return torch.stack([ranges_BL32[..., 0].amin(dim=0), ranges_BL32[..., 1].amax(dim=0)], dim=-1)
