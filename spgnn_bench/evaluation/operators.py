"""Multiply-accumulates by torch's own flop formulas, and the operators that have no formula."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

# What the estimate leaves out for every row alike: moving data, normalising, pooling, activations.
_LIGHT = re.compile(
    r"norm|softmax|pool|upsample|pad|copy|clone|cat$|stack|index|gather|scatter|select|embedding|"
    r"empty|zero|ones|full|fill|arange|linspace|scalar|rand|dropout|lift|view|split|unbind|repeat|"
    r"flip|roll|tri[lu]$|im2col|col2im|shuffle|where|equal|allclose|sum$|mean$|var|std|max|min|"
    r"any$|all$|sort|topk|elu|glu|hard|sigmoid|mish|softplus|threshold|assert|grid_sampler"
)


class OperatorCounter(TorchDispatchMode):
    """Charges each operator to the innermost module that is running."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.macs: dict[str, float] = defaultdict(float)
        self.uncounted: dict[str, set[str]] = defaultdict(set)
        self._running: list[str | None] = []

    @contextmanager
    def watching(self, part: nn.Module, prefix: str) -> Iterator[None]:
        def leave(*_: object) -> None:
            self._running.pop()

        fast = torch.backends.mha.get_fastpath_enabled()
        with ExitStack() as hooks:
            # torch's fused transformer layers have no formula, and their parts have.
            torch.backends.mha.set_fastpath_enabled(False)
            hooks.callback(torch.backends.mha.set_fastpath_enabled, fast)
            for name, module in part.named_modules(prefix=prefix):
                enter = module.register_forward_pre_hook(lambda *_, n=name: self._running.append(n))
                hooks.enter_context(enter)
                hooks.enter_context(module.register_forward_hook(leave))
            hooks.enter_context(self)
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._running.append(None)
        try:
            yield
        finally:
            self._running.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if self._running and (module := self._running[-1]) is not None:
            macs = _macs(func, args, kwargs or {}, output)
            if macs is None:
                self.uncounted[module].add(func.overloadpacket.__name__)
            elif macs:
                self.macs[module] += macs
        return output


def _macs(func: Any, args: Any, kwargs: Any, output: Any) -> float | None:
    operator, name = func.overloadpacket, func.overloadpacket.__name__
    if any(isinstance(x, Tensor) and x.layout != torch.strided for x in args):
        return None
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        operator = torch.ops.aten._scaled_dot_product_flash_attention
    if operator in flop_registry:
        return float(flop_registry[operator](*args, **kwargs, out_val=output) / 2)
    if name == "mul" and all(isinstance(x, Tensor) and x.numel() < output.numel() for x in args):
        # An outer product, as when a matrix product is written by broadcasting.
        return float(output.numel())
    light = {torch.Tag.pointwise, torch.Tag.inplace_view} & {*func.tags} or func.is_view
    return 0 if func.namespace == "aten" and (light or _LIGHT.search(name)) else None
