"""The spiking trunk's neurons and their convolutions, as a NIR graph."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from spgnn_bench.config import Settings
from spgnn_bench.errors import InputError
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.trunks.spiking import SpikingBody
from spgnn_bench.model.trunks.trunk import CELL_PX

# NIR's time is continuous. This is the step that snnTorch and SpikingJelly take when they load it.
STEP_S = 1e-4


def as_nir(
    network: PoseNetwork, settings: Settings, mark: str, say: Callable[[str], None]
) -> bytes:
    import nir

    model, body = settings.model, network.trunk.body
    if not isinstance(body, SpikingBody):
        raise InputError(
            f"NIR cannot express the trunk '{model.trunk}', whose activations, such as ReLU, are "
            'no spikes. Export a row with trunk = "spiking", or use --format onnx.'
        )
    if model.trunk_neuron != "lif":
        raise InputError(f"NIR cannot express the neuron {model.trunk_neuron}. Use --format onnx.")
    side = settings.data.crop_px // CELL_PX
    ones = np.ones((model.width, side, side), np.float32)
    nodes: dict[str, Any] = {"input": nir.Input(np.array(ones.shape))}
    # A node is given the sum of all that leads to it, which is how the shortcuts are written.
    edges, summed = [], ["input"]
    layers: Any = zip(body.neurons, body.layers, strict=True)
    for number, (neuron, layer) in enumerate(layers):
        conv, cells, synapses = layer.conv, f"neurons_{number}", f"conv_{number}"
        nodes[cells] = nir.LIF(
            tau=neuron.tau_m * STEP_S * ones, r=ones, v_threshold=neuron.v_th * ones,
            v_leak=neuron.v_reset * ones, v_reset=neuron.v_reset * ones,
        )  # fmt: skip
        nodes[synapses] = nir.Conv2d(
            input_shape=(side, side), weight=conv.weight.contiguous().numpy(),
            bias=conv.bias.numpy(), groups=1,
            stride=conv.stride, padding=conv.padding, dilation=conv.dilation,
        )  # fmt: skip
        edges += [*((source, cells) for source in summed), (cells, synapses)]
        summed.append(synapses)
    nodes["output"] = nir.Output(np.array(ones.shape))
    edges += ((source, "output") for source in summed)
    outside = ["the first two convolutions, with their ReLU", "the heatmaps' softmax"]
    if model.head != "none":
        adaptive = model.head == "graph" and settings.neuron.threshold != "fixed"
        outside.append(f"the {model.head} head{', with its adaptive threshold' * adaptive}")
    say(f"NIR cannot express these, which stay on the host: {'; '.join(outside)}.")
    about = {"about": mark, "dt": STEP_S, "steps_per_frame": model.trunk_steps}
    nir.write(file := io.BytesIO(), nir.NIRGraph(nodes, edges, metadata=about))
    return file.getvalue()
