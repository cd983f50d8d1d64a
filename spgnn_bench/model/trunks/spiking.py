"""The paper's convolutions, with every layer from the third on fed spikes.

S = time steps, B = clips, T = frames of a clip, N = frames, P = a map's cells, C = channels.
"""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor, nn

from spgnn_bench.config import ModelConfig
from spgnn_bench.model.neuron import fire
from spgnn_bench.model.state import State, part_of
from spgnn_bench.model.trunks.conv import ConvLayer, layer_shapes

# Twice the plain trunk's, since a branch must move its neurons past a threshold to be heard.
BRANCH_GAIN = 0.4


class SpikingBody(nn.Module):
    def __init__(self, config: ModelConfig, neuron: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.steps = config.trunk_steps
        self.memory = self.steps == 1
        first, second, *rest = layer_shapes(config)
        self.stem = nn.Sequential(ConvLayer(first.conv(), nn.ReLU(True)), ConvLayer(second.conv()))
        self.layers = nn.ModuleList(ConvLayer(shape.conv(), gain=BRANCH_GAIN) for shape in rest)
        self.neurons = nn.ModuleList(neuron() for _ in rest)

    def start_from(self, plain: nn.Module) -> None:
        """Take the weights of a trained plain body, whose layers have the same shapes."""
        for ours, theirs in zip([*self.stem, *self.layers], plain.children(), strict=True):
            ours.load_state_dict(theirs.state_dict())

    def forward(self, crops_N3HW: Tensor, frames: int, state: State) -> Tensor:
        """Take whole clips of so many `frames`, one after another."""
        current_NCHW: Tensor = self.stem(crops_N3HW)
        if self.steps > 1:
            # A frame drives the first neurons for all its steps, each of which then counts as one.
            current_NCHW = torch.cat([current_NCHW] * self.steps)
        # The shortcuts run between the neurons' inputs, so that only spikes meet the weights.
        for number, (neuron, layer) in enumerate(zip(self.neurons, self.layers, strict=True)):
            current_NPC = current_NCHW.permute(0, 2, 3, 1).flatten(1, 2)
            if self.memory:
                current_TBPC = current_NPC.unflatten(0, (-1, frames)).transpose(0, 1)
                spikes_SBPC = fire(neuron, current_TBPC, part_of(state, number)).transpose(0, 1)
            else:
                spikes_SBPC = neuron(current_NPC.unflatten(0, (self.steps, -1)))
            spikes_NHWC = spikes_SBPC.flatten(0, 1).unflatten(1, current_NCHW.shape[2:])
            current_NCHW = current_NCHW + layer(spikes_NHWC.permute(0, 3, 1, 2))
        # On a CPU, `mean` over a short first axis takes as long as a convolution.
        return reduce(Tensor.add, current_NCHW.unflatten(0, (self.steps, -1)).unbind()) / self.steps
