"""A head of your own, built on SpikingJelly: spgnn-bench ablate --variants examples/jelly.toml"""

from spikingjelly.activation_based import functional, neuron, surrogate
from torch import Tensor, nn

from spgnn_bench.config import Settings


class JellyHead(nn.Module):
    """One layer of spiking neurons that sees all the joints at once, a step for each frame."""

    reads = ("width", "head_width")

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        inputs, width = 18 * (settings.model.width + 3), 4 * settings.model.head_width
        self.encode = nn.Linear(inputs, width)
        self.norm = nn.LayerNorm(width)
        self.neurons = neuron.LIFNode(
            v_threshold=0.25, surrogate_function=surrogate.ATan(), step_mode="m"
        )
        self.readout = nn.Linear(width, 18 * 3)
        nn.init.zeros_(self.readout.weight)
        nn.init.zeros_(self.readout.bias)

    def forward(self, descriptors_BTJC: Tensor) -> Tensor:
        functional.reset_net(self)
        current_TBC = self.norm(self.encode(descriptors_BTJC.flatten(2))).transpose(0, 1)
        spikes_BTC = self.neurons(current_TBC.contiguous()).transpose(0, 1)
        functional.reset_net(self)
        return self.readout(spikes_BTC).unflatten(-1, (18, 3))
