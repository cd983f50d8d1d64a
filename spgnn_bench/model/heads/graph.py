"""The spiking graph head: a node for each joint, and spikes passed along the bones.

B = clips, T = frames, S = time steps, J = joints, C = channels.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from spgnn_bench.config import ModelConfig
from spgnn_bench.model.neuron import fire
from spgnn_bench.model.state import State, part_of
from spgnn_bench.skeleton import BONES, JOINTS

LAYERS = 3


class NeighbourMean(nn.Module):
    """Gives each joint the mean of the joints that share a bone with it."""

    weights_JJ: Tensor

    def __init__(self) -> None:
        super().__init__()
        edges_JJ = torch.zeros(len(JOINTS), len(JOINTS))
        for one, other in BONES:
            edges_JJ[one, other] = edges_JJ[other, one] = 1
        self.register_buffer("weights_JJ", edges_JJ / edges_JJ.sum(1, True), persistent=False)

    def forward(self, x_SBJC: Tensor) -> Tensor:
        return self.weights_JJ @ x_SBJC

    def count_operations(self, inputs: tuple[Tensor, ...], mean: Tensor) -> dict[str, float]:
        """Report one call's work to the operation counter. Only real edges are charged."""
        degree_J1 = self.weights_JJ.count_nonzero(dim=0)[:, None]
        return {
            "dense_macs": mean.numel() // len(JOINTS) * 2 * len(BONES),
            "effective_macs": int(((inputs[0] != 0) * degree_J1).sum()),
        }


class GraphLayer(nn.Module):
    def __init__(self, inputs: int, width: int, neuron: nn.Module, hold_steps: int) -> None:
        """`hold_steps` is the number of time steps for which each input drives the neurons."""
        super().__init__()
        self.hold_steps = hold_steps
        self.own = nn.Linear(inputs, width, bias=False)
        self.neighbours = nn.Linear(inputs, width, bias=False)
        self.mean = NeighbourMean()
        self.norm = nn.BatchNorm1d(width)
        # At the usual scale of 1 and shift of 0 hardly a neuron would reach its threshold.
        nn.init.constant_(self.norm.weight, 2.0)
        nn.init.constant_(self.norm.bias, 0.5)
        self.neuron = neuron

    def forward(self, x_SBJC: Tensor, state: State = None) -> Tensor:
        # Weights first and the mean second, so that the weights meet spikes and not fractions.
        summed_SBJC = self.own(x_SBJC) + self.mean(self.neighbours(x_SBJC))
        current_SBJC = self.norm(summed_SBJC.flatten(0, 2)).view_as(summed_SBJC)
        if self.hold_steps > 1:
            current_SBJC = current_SBJC.repeat_interleave(self.hold_steps, dim=0)
        return fire(self.neuron, current_SBJC, state)


class GraphHead(nn.Module):
    def __init__(
        self, config: ModelConfig, inputs: int, steps: int, neuron: Callable[[], nn.Module]
    ) -> None:
        super().__init__()
        width, self.steps = config.head_width, steps
        self.embedding_JC = nn.Parameter(0.5 * torch.randn(len(JOINTS), inputs))
        self.layers = nn.ModuleList([GraphLayer(inputs, width, neuron(), steps)])
        self.layers.extend(GraphLayer(width, width, neuron(), 1) for _ in range(LAYERS - 1))
        self.readout = nn.Linear(LAYERS * width, 3)

    def forward(self, descriptors_BTJC: Tensor, state: State = None) -> Tensor:
        x_SBJC = (descriptors_BTJC + self.embedding_JC).transpose(0, 1).contiguous()
        spikes = []
        for number, layer in enumerate(self.layers):
            x_SBJC = layer(x_SBJC, part_of(state, number))
            spikes.append(x_SBJC)
        correction_SBJ3: Tensor = self.readout(torch.cat(spikes, dim=-1))
        return correction_SBJ3.unflatten(0, (-1, self.steps)).mean(dim=1).transpose(0, 1)
