"""Counting a network's operations while it runs, layer by layer.

Convolutions, linear layers and neurons are counted by hooks, which see their zeros and spikes. So
is any module with a method `count_operations(inputs, output)` that returns fields of
`LayerOperations`. In a part that is not ours, torch's flop formulas find whatever those miss.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spgnn_bench.evaluation.operators import OperatorCounter
from spgnn_bench.store.records import LayerOperations

Weighted = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d
Counts = dict[str, float]
MAX_SPIKES_A_FRAME = 32
_CONSTANTS = ("input_size", "output_size", "weight_size", "bits")


class OperationCounter:
    def __init__(self) -> None:
        self._calls: dict[str, list[Counts]] = defaultdict(list)
        self._suspects: dict[str, list[Counts]] = defaultdict(list)
        self._operators = OperatorCounter()

    @contextmanager
    def watching(
        self,
        part: nn.Module,
        prefix: str = "",
        foreign: bool = False,
        neurons: Collection[type] = (),
    ) -> Iterator[None]:
        """A `foreign` part must run in this thread. `neurons` are classes known to be such."""
        with ExitStack() as hooks:
            if foreign:
                hooks.enter_context(self._operators.watching(part, prefix))
            for name, module in part.named_modules(prefix=prefix):
                known = type(module) in neurons
                if known or isinstance(module, Weighted) or hasattr(module, "count_operations"):
                    hooks.enter_context(module.register_forward_hook(partial(self._add, name)))
                elif foreign and not isinstance(module, nn.Sequential):
                    hooks.enter_context(module.register_forward_hook(partial(self._suspect, name)))
            yield

    def _add(self, name: str, module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        with self._operators.paused():
            if hasattr(module, "count_operations"):
                counts = module.count_operations(inputs, output) | {"declared": True}
            elif isinstance(module, Weighted):
                counts = count_weighted(module, inputs[0], output)
            else:
                counts = _count_neurons(output)
        if counts.get("neuron_updates") and isinstance(output, Tensor):
            counts = _state_of(output) | counts
        self._calls[name].append(counts)

    def _suspect(self, name: str, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        """Another library's neuron is known by this: it turns real values into 0 and 1."""
        given = inputs[0] if inputs else None
        if isinstance(given, Tensor) and isinstance(output, Tensor) and given.shape == output.shape:
            with self._operators.paused():
                signs = {"real": not _are_spikes(output, 1), "fed": not _are_spikes(given, 1)}
                self._suspects[name].append(_count_neurons(output) | _state_of(output) | signs)

    def per_frame(self, frames: int) -> list[LayerOperations]:
        calls = dict(self._calls)
        # The outermost counts, since a neuron's surrogate function may be a module too.
        for name, own in sorted(self._suspects.items()):
            fires = any(x["fed"] and x["spikes"] for x in own) and not any(x["real"] for x in own)
            nested = any(name.startswith(f"{x}.") or x.startswith(f"{name}.") for x in calls)
            if fires and not nested:
                calls[name] = own
        macs, uncounted = self._operators.macs, self._operators.uncounted
        totals = {name: _summed(own, frames) for name, own in calls.items()}
        declared = tuple(f"{name}." for name, counts in totals.items() if counts.get("declared"))
        layers = []
        for name in {**totals, **macs, **uncounted}:
            counts = totals.get(name, {})
            if f"{name}.".startswith(declared):
                layers += [_layer(name, counts, 0, [])] if counts else []
            else:
                missed = max(macs.get(name, 0) / frames - counts.get("dense_macs", 0), 0)
                layers.append(_layer(name, counts, missed, sorted(uncounted.get(name, ()))))
        return layers


def _summed(calls: list[Counts], frames: int) -> Counts:
    # Summed exactly, so that the order in which threads finish changes no digit.
    values = {key: [call.get(key, 0) for call in calls] for key in set().union(*calls)}
    return {k: max(x) if k in _CONSTANTS else math.fsum(x) / frames for k, x in values.items()}


def _layer(name: str, counts: Counts, missed_macs: float, uncounted: list[str]) -> LayerOperations:
    # Only a layer that was fed nothing but spikes can do without its multiplications.
    if counts.get("inputs") and not counts["real"]:
        counts = counts | {
            "dense_accumulates": counts["dense_macs"] * counts["spikes_in"] / counts["inputs"],
            "effective_accumulates": counts["spike_uses"],
            "input_reads": counts["spikes_in"],
            **dict.fromkeys(("dense_macs", "effective_macs", "output_writes"), 0),
        }
    more = {key: counts.get(key, 0) + missed_macs for key in ("dense_macs", "effective_macs")}
    return LayerOperations.model_validate({**counts, **more, "name": name, "uncounted": uncounted})


def _count_neurons(spikes: Tensor) -> Counts:
    return {"neuron_updates": spikes.numel(), "spikes": float(spikes.count_nonzero())}


def _state_of(spikes_SB: Tensor) -> Counts:
    return {"output_size": spikes_SB.shape[2:].numel(), "bits": 8 * spikes_SB.element_size()}


def _are_spikes(x: Tensor, most: int) -> bool:
    """A neuron of the user's own may give a number of spikes at once."""
    return x.is_floating_point() and torch.equal(x, x.round().clamp_(0, most))


def count_weighted(layer: Weighted, x: Tensor, output: Tensor) -> Counts:
    linear, only_spikes = isinstance(layer, nn.Linear), _are_spikes(x, MAX_SPIKES_A_FRAME)

    def uses(amounts: Tensor) -> tuple[float, float]:
        """Return their sum, and the sum of the weights that each meets."""
        # Summed over the channels first, which leaves little to do in double precision.
        active = amounts.sum(dim=-1 if linear else 1, keepdim=True, dtype=torch.float32).double()
        total = float(active.sum())
        if isinstance(layer, nn.Linear):
            return total, total * layer.out_features
        if isinstance(layer, nn.ConvTranspose2d):
            return total, total * layer.weight[0].numel()
        convolve = nn.functional.conv2d if isinstance(layer, nn.Conv2d) else nn.functional.conv1d
        taps, places = active.new_ones(1, 1, *layer.kernel_size), active.sum(dim=0, keepdim=True)
        met = convolve(places, taps, None, layer.stride, layer.padding, layer.dilation)
        return total, float(met.sum()) * layer.out_channels / layer.groups

    dense = (x if isinstance(layer, nn.ConvTranspose2d) else output).numel() * layer.weight[
        0
    ].numel()
    spikes_in, spike_uses = uses(x) if only_spikes else (0, 0)
    return {
        "dense_macs": dense,
        # A mask of booleans would say the same as these signs, and take several times as long.
        "effective_macs": uses(x.sign().abs_())[1],
        "inputs": x.numel(),
        "real": not only_spikes,
        "spikes_in": spikes_in,
        "spike_uses": spike_uses,
        "input_reads": x.numel() if linear else dense,
        "output_writes": output.numel(),
        "input_size": x.shape[-1] if linear else x.shape[1:].numel(),
        "output_size": output.shape[-1] if linear else output.shape[1:].numel(),
        "weight_size": layer.weight.numel(),
        "bits": getattr(layer, "bits", 8 * output.element_size()),
    }
