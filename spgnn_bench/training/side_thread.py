"""The convolutions' weight gradients, worked out beside the rest of the backward pass.

They are 40% of a step, and nothing waits for them but the optimiser. So a stage that has a spare
core runs about as fast as on two of torch's threads, and computes the same digits as without.
N = frames, C = channels, H and W = a map's size.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from spgnn_bench.model.trunks.conv import ConvLayer
from spgnn_bench.runtime.threads import settle_thread


@contextmanager
def weight_gradients_aside(network: nn.Module) -> Iterator[Callable[[], None]]:
    """Yield a function that must be called after each backward pass, to collect the gradients."""
    layers = (module.conv for module in network.modules() if isinstance(module, ConvLayer))
    convs = [conv for conv in layers if type(conv) is nn.Conv2d and conv.weight.requires_grad]
    pending: list[tuple[Tensor, Future[Tensor]]] = []

    def forward(conv: nn.Conv2d, x_NCHW: Tensor) -> Tensor:
        if not x_NCHW.requires_grad:
            return nn.Conv2d.forward(conv, x_NCHW)
        y_NCHW = conv._conv_forward(x_NCHW, conv.weight.detach(), conv.bias)

        def submit(dy_NCHW: Tensor) -> None:
            future = pool.submit(weight_gradient, conv, x_NCHW.detach(), dy_NCHW)
            pending.append((conv.weight, future))

        y_NCHW.register_hook(submit)
        return y_NCHW

    def collect() -> None:
        for weight, future in pending:
            gradient = torch.empty_like(weight).copy_(future.result())
            weight.grad = gradient if weight.grad is None else weight.grad + gradient
        pending.clear()

    with ThreadPoolExecutor(1, initializer=settle_thread) as pool:
        for conv in convs:
            vars(conv)["forward"] = partial(forward, conv)
        try:
            yield collect
        finally:
            for conv in convs:
                del vars(conv)["forward"]


def weight_gradient(conv: nn.Conv2d, x_NCHW: Tensor, dy_NCHW: Tensor) -> Tensor:
    x_NCHW, dilation, padding = x_NCHW.to(dy_NCHW.dtype), conv.dilation, conv.padding
    step = dilation[0]
    same_size = x_NCHW.shape[2:] == dy_NCHW.shape[2:] and padding == dilation == (step, step)
    if step > 1 and same_size and not x_NCHW.shape[2] % step and not x_NCHW.shape[3] % step:
        # A dilated convolution is a plain one on each of the interleaved grids. Without AVX-512,
        # only the plain one has a fast kernel for this.
        x_NCHW, dy_NCHW = _grids(x_NCHW, step), _grids(dy_NCHW, step)
        dilation = padding = (1, 1)
    return torch.ops.aten.convolution_backward(
        dy_NCHW, x_NCHW, conv.weight.detach().to(dy_NCHW.dtype), None, conv.stride, padding,
        dilation, False, (0, 0), conv.groups, (False, True, False),
    )[1]  # fmt: skip


def _grids(x_NCHW: Tensor, step: int) -> Tensor:
    """Make a frame of each grid of every `step`-th row and column."""
    x_NHSWSC = x_NCHW.permute(0, 2, 3, 1).unflatten(2, (-1, step)).unflatten(1, (-1, step))
    return x_NHSWSC.permute(0, 2, 4, 1, 3, 5).flatten(0, 2).permute(0, 3, 1, 2)
