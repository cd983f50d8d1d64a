"""The neuron's forward and backward pass, on 8 steps of 300,000 neurons, against SpikingJelly's."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from baseline import jelly_neuron
from harness import interleaved, print_json

from spgnn_bench.config import NeuronConfig
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.runtime.compiling import compile_for
from spgnn_bench.runtime.device import choose_device, device_name

STEPS, NEURONS, CALLS = 8, 300_000, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = choose_device(parser.parse_args().device)
    current = (1 + torch.randn(STEPS, NEURONS, device=device)).requires_grad_()
    gradient = torch.randn_like(current)
    theirs, ours = jelly_neuron().to(device), Neuron(NeuronConfig())

    def passes(layer: Callable[[torch.Tensor], torch.Tensor]) -> None:
        for _ in range(CALLS):
            torch.autograd.grad(layer(current), current, gradient)
            theirs.reset()
        if device.type == "cuda":
            torch.cuda.synchronize()

    layers = {
        "spikingjelly": theirs,
        "spikingjelly_compiled": torch.compile(theirs),
        "eager": ours,
        "compiled": compile_for(device, ours),
    }
    calls = {name: partial(passes, layer) for name, layer in layers.items()}
    interleaved(calls, 1)
    seconds = interleaved(calls, 7)
    print_json({
        "device": device_name(device),
        **{f"{name}_ms": 1000 * value / CALLS for name, value in seconds.items()},
        "speedup": seconds["spikingjelly"] / seconds["compiled"],
        "speedup_eager": seconds["spikingjelly"] / seconds["eager"],
        "speedup_both_compiled": seconds["spikingjelly_compiled"] / seconds["compiled"],
    })  # fmt: skip


if __name__ == "__main__":
    main()
