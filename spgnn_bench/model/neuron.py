"""The leaky integrate-and-fire neuron, with the paper's adaptive threshold.

S = time steps, B = clips, J = joints, C = channels.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from spgnn_bench.config import NeuronConfig
from spgnn_bench.model.state import State
from spgnn_bench.skeleton import JOINTS


def _reached(membrane: Tensor, threshold: Tensor) -> Tensor:
    """Compare straight into floats, which takes one kernel and not two."""
    if torch.compiler.is_compiling():
        # This shares the backward pass's difference. Otherwise a slow boolean mask is stored.
        return (membrane - threshold >= 0).to(membrane.dtype)
    return torch.ge(membrane, threshold, out=torch.empty_like(membrane))


class _Fire(torch.autograd.Function):
    """A step at the threshold, whose gradient is taken to be 1 / (1 + (pi x)^2)."""

    @staticmethod
    def forward(ctx: Any, membrane: Tensor, threshold: Tensor) -> Tensor:
        ctx.save_for_backward(membrane, threshold)
        return _reached(membrane, threshold)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        excess = torch.sub(*ctx.saved_tensors)
        gradient = gradient / excess.mul_(excess).mul_(math.pi**2).add_(1)
        return gradient, -gradient if ctx.needs_input_grad[1] else None


class Neuron(nn.Module):
    """A layer of neurons. A call starts from rest, unless it is given a state."""

    def __init__(self, config: NeuronConfig) -> None:
        super().__init__()
        self.tau_m, self.v_reset, self.v_th = config.tau_m, config.v_reset, config.v_th
        self.adaptive = config.threshold != "fixed"
        if self.adaptive:
            self.resting_threshold = config.v_th if config.threshold == "anchored" else 0.0
            # Learned through a sigmoid and an exponential, to keep 0 < tau_th < 1 and rho > 0.
            self.tau_th_logit = nn.Parameter(torch.tensor(config.tau_th).logit())
            self.log_rho_J1 = nn.Parameter(torch.full((len(JOINTS), 1), math.log(config.rho)))

    def trace(self, current_SBJC: Tensor, state: State = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each step's spikes, and the threshold that they had to reach."""
        membrane_BJC = reset = current_SBJC.new_full((), self.v_reset)
        threshold_BJC = current_SBJC.new_full((), self.v_th)
        if state:
            membrane_BJC, threshold_BJC = state["membrane"], state["threshold"]
        if self.adaptive:
            tau_th, rho_J1 = self.tau_th_logit.sigmoid(), self.log_rho_J1.exp()
            pull = (1 - tau_th) * self.resting_threshold
        step = _Fire.apply if torch.is_grad_enabled() else _reached
        targets = (current_SBJC + self.v_reset if self.v_reset else current_SBJC).unbind()
        for number, target_BJC in enumerate(targets, start=1):
            # Eq. 2, V += (V_reset + I - V) / tau_m, as one operation.
            membrane_BJC = torch.lerp(membrane_BJC, target_BJC, 1 / self.tau_m)
            spike_BJC = step(membrane_BJC, threshold_BJC)
            yield spike_BJC, threshold_BJC.expand_as(spike_BJC)
            if number == len(targets) and state is None:
                return
            # A hard reset, with no gradient through the spike. A boolean mask would say the same,
            # but compiles to code that is eight times slower.
            membrane_BJC = torch.lerp(membrane_BJC, reset, spike_BJC.detach())
            if self.adaptive:
                # Eq. 3, V_th = rest + tau_th (V_th - rest) + rho Q. It follows the firing,
                # so a spike raises the bar only for later spikes.
                threshold_BJC = pull.addcmul(tau_th, threshold_BJC).addcmul(rho_J1, spike_BJC)
        if state is not None:
            state.update(membrane=membrane_BJC, threshold=threshold_BJC)

    def forward(self, current_SBJC: Tensor, state: State = None) -> Tensor:
        return torch.stack([spike_BJC for spike_BJC, _ in self.trace(current_SBJC, state)])

    def count_operations(self, inputs: tuple[Tensor, ...], spikes: Tensor) -> dict[str, float]:
        """Report one call's work to the operation counter."""
        updates, fired = spikes.numel(), float(spikes.sum())
        return {
            "neuron_updates": updates,
            "threshold_updates": updates * self.adaptive,
            "spikes": fired,
        }


def fire(neuron: nn.Module, current_SBJC: Tensor, state: State) -> Tensor:
    """Run any layer of neurons. Only our own can go on from a state."""
    return neuron(current_SBJC, state) if isinstance(neuron, Neuron) else neuron(current_SBJC)
