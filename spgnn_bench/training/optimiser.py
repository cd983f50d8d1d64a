"""Muon for the hidden layers and AdamW for the rest.

torch.optim's classes import its compiler, which takes as long as a head trains, and its Muon takes
only matrices, one at a time. L = layers of one shape, O = outputs, I = inputs times taps.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from spgnn_bench.config import Recipe

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.99), 1e-8
MUON_MOMENTUM = 0.9
# Jordan et al.'s quintic, which drives every singular value towards 1.
_QUINTIC, _QUINTIC_STEPS = (3.4445, -4.775, 2.0315), 4
_ADAM_STATE = ("mean", "square", "steps")


def orthogonalised(matrices_LOI: Tensor) -> Tensor:
    if matrices_LOI.shape[1] > matrices_LOI.shape[2]:
        return orthogonalised(matrices_LOI.mT).mT
    a, b, c = _QUINTIC
    x_LOI = matrices_LOI / (matrices_LOI.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_QUINTIC_STEPS):
        gram_LOO = x_LOI @ x_LOI.mT
        x_LOI = x_LOI.baddbmm(gram_LOO.baddbmm(gram_LOO, gram_LOO, beta=b, alpha=c), x_LOI, beta=a)
    return x_LOI


def _hidden_layers(parameters: Mapping[str, Tensor]) -> list[str]:
    """Name a trunk's convolutions, and a head's matrices but its last.

    A layer that reads only the colours, or one channel, has nothing to orthogonalise.
    """
    weights = {name: x for name, x in parameters.items() if name.endswith("weight") and x.ndim > 1}
    in_head = [name for name in weights if name.startswith("head.")]
    in_trunk = [name for name, x in weights.items() if x.ndim == 4 and name not in in_head]
    return [name for name in in_trunk + in_head[:-1] if weights[name].shape[1] > 3]


class Optimiser:
    # With this, a GradScaler leaves `grad_scale` and `found_inf` here and never waits for the GPU.
    _step_supports_amp_scaling = True

    def __init__(self, parameters: Mapping[str, nn.Parameter], recipe: Recipe) -> None:
        self.parameters, self.recipe = parameters, recipe
        self.param_groups = [{"params": list(parameters.values())}]
        self.state: dict[str, Tensor] = {}
        self._adam: dict[float, list[str]] = defaultdict(list)
        self._muon: dict[tuple[float, torch.Size], list[str]] = defaultdict(list)
        hidden = _hidden_layers(parameters) if recipe.muon_scale else []
        for name, parameter in parameters.items():
            in_head = name.startswith("head.")
            decay = recipe.head_decay if in_head else recipe.trunk_decay
            # Only the layers' weights decay: not norms, biases or the neurons' own constants.
            decay *= name.endswith("weight") and parameter.ndim > 1
            self.state[f"mean.{name}"] = torch.zeros_like(parameter)
            if name in hidden:
                # A head shrinks as fast under Muon's rate as it would under AdamW's.
                decay = decay / recipe.muon_scale if in_head else recipe.muon_decay
                self._muon[decay, parameter.shape].append(name)
            else:
                self._adam[decay].append(name)
                self.state[f"square.{name}"] = torch.zeros_like(parameter)
                self.state[f"steps.{name}"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        scale, overflowed = (getattr(self, name, None) for name in ("grad_scale", "found_inf"))
        for decay, names in self._adam.items():
            names, parameters, gradients = self._with_gradients(names)
            means, squares, steps = ([self.state[f"{k}.{n}"] for n in names] for k in _ADAM_STATE)
            adamw(
                parameters, gradients, means, squares, [], steps,
                fused=True, grad_scale=scale, found_inf=overflowed, amsgrad=False, maximize=False,
                beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], eps=ADAM_EPSILON,
                lr=rate, weight_decay=decay,
            )  # fmt: skip
        rate *= self.recipe.muon_scale
        for (decay, shape), names in self._muon.items():
            names, parameters, gradients = self._with_gradients(names)
            if not names:
                continue
            gradients_LOI = torch.stack(gradients)
            if scale is not None and overflowed is not None:
                gradients_LOI = torch.where(overflowed > 0, 0, gradients_LOI / scale)
            means = [self.state[f"mean.{name}"] for name in names]
            torch._foreach_lerp_(means, gradients_LOI.unbind(), 1 - MUON_MOMENTUM)
            # Nesterov's look ahead.
            ahead_LOI = gradients_LOI.lerp(torch.stack(means), MUON_MOMENTUM).flatten(2)
            updates = orthogonalised(ahead_LOI).reshape(-1, *shape).unbind()
            tall = max(shape[0] / shape[1:].numel(), 1) ** 0.5
            torch._foreach_mul_(parameters, 1 - rate * decay)
            torch._foreach_add_(parameters, updates, alpha=-rate * tall)

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def _with_gradients(self, names: list[str]) -> tuple[list[str], list[Tensor], list[Tensor]]:
        """A user's part may have parameters that are frozen, or that it never uses."""
        gradients = {n: x for n in names if (x := self.parameters[n].grad) is not None}
        return [*gradients], [self.parameters[name] for name in gradients], [*gradients.values()]
