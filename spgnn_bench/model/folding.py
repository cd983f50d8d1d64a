"""Readying any trunk's body for inference: norms folded into convolutions, and weights cast."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

_CONVS = (nn.Conv2d, nn.ConvTranspose2d)


class Folding(NamedTuple):
    pairs: list[tuple[str, str]]
    """The names of a convolution, and of the batch norm that alone uses its output."""
    narrowed: list[str]
    """The layers that autocast runs in the narrower number format."""


def find_folding(body: nn.Module, run: Callable[[], Tensor], dtype: torch.dtype) -> Folding:
    """Watch one call of a body that is in evaluation mode. `run` must track gradients."""
    names = {module: name for name, module in body.named_modules()}
    made_by: dict[Any, nn.Module] = {}
    calls: Counter[nn.Module] = Counter()
    followers, narrowed = {}, []

    def note(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[module] += 1
        if _is_plain_norm(module) and inputs and inputs[0].grad_fn in made_by:
            followers[inputs[0].grad_fn] = module
        elif type(module) in (*_CONVS, nn.Linear):
            if output.dtype == dtype:
                narrowed.append(names[module])
            # torch cannot fold into a transposed convolution that has groups.
            grouped = isinstance(module, nn.ConvTranspose2d) and module.groups > 1
            if type(module) in _CONVS and output.grad_fn and not grouped:
                made_by[output.grad_fn] = module

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(note))
        uses = _uses(run())
    pairs = [(made_by[node], norm) for node, norm in followers.items() if uses[node] == 1]
    once = [(names[conv], names[norm]) for conv, norm in pairs if calls[conv] == calls[norm] == 1]
    return Folding(once, narrowed)


def _is_plain_norm(module: nn.Module) -> bool:
    """timm's norm has its dropout and activation as children, and runs them after itself."""
    known = type(module) is nn.BatchNorm2d or type(module).__name__ == "BatchNormAct2d"
    return known and module.running_mean is not None and not module.training


def _uses(output: Tensor) -> Counter[Any]:
    """Count, for each step of the computation, the later steps that take its result."""
    uses: Counter[Any] = Counter()
    todo = [output.grad_fn] if output.grad_fn else []
    while todo:
        for node, _ in todo.pop().next_functions:
            uses[node] += 1
            if node and uses[node] == 1:
                todo.append(node)
    return uses


def fold(body: nn.Module, folding: Folding, dtype: torch.dtype) -> None:
    """The body can then only be evaluated."""
    for conv_name, norm_name in folding.pairs:
        conv, norm = map(body.get_submodule, (conv_name, norm_name))
        transposed = isinstance(conv, nn.ConvTranspose2d)
        body.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm, transposed))  # type: ignore[arg-type, type-var]
        body.set_submodule(norm_name, nn.Sequential(*norm.children()))
    for name in folding.narrowed:
        body.get_submodule(name).to(dtype)
