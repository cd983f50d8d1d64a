import pytest
import torch
from neurobench.metrics.workload import SynapticOperations
from neurobench.models import TorchModel
from spikingjelly.activation_based.neuron import LIFNode
from spikingjelly.activation_based.op_counter import estimate_lemaire_energy
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from spgnn_bench.config import NeuronConfig
from spgnn_bench.energy.estimate import estimate_j
from spgnn_bench.energy.traffic import break_even, memory_estimate_j, memory_j
from spgnn_bench.evaluation.counts import OperationCounter
from spgnn_bench.model.neuron import Neuron
from spgnn_bench.store.records import LayerOperations
from tests.conftest import succeed, tiny_flags
from tests.test_network import KINDS, crops, network


def count(module, inputs, frames=1):
    counter = OperationCounter()
    with counter.watching(module), torch.no_grad():
        module(inputs)
    return {layer.name: layer for layer in counter.per_frame(frames)}


@pytest.mark.parametrize("changes", [{}, KINDS[3], {"head": "graph", "neuron": "relu"}])
def test_dense_counts_equal_torchs_flop_counter(changes):
    built, clips = network("rfm", **changes).for_inference(), crops()
    with FlopCounterMode(display=False) as flops:
        built(clips)
    layers = count(built, clips)
    # torch charges the neighbours' mean as a full 18 x 18 product; we charge its 34 edges.
    ours = sum(
        x.dense_macs * (18 * 18 / 34 if name.endswith(".mean") else 1) for name, x in layers.items()
    )
    assert 2 * ours == pytest.approx(flops.get_total_flops())


def neurobench(layer, inputs):
    model = TorchModel(nn.Sequential(layer))
    model.register_hooks()
    metric = SynapticOperations()
    return metric(model, model(inputs), (inputs, None))


def test_effective_counts_equal_neurobenchs_on_the_graph_heads_own_layers():
    built, seen = network("full").for_inference(), {}
    names = ["head.layers.0.own", "head.layers.1.own", "head.layers.2.neighbours", "head.readout"]
    for name in names:
        built.get_submodule(name).register_forward_pre_hook(
            lambda _, x, n=name: seen.update({n: x[0]})
        )
    layers = count(built, crops())
    for name in names:
        theirs = neurobench(built.get_submodule(name), seen[name].flatten(0, -2)[None])
        ours = layers[name]
        assert (ours.effective_macs, ours.effective_accumulates) == (
            theirs["Effective_MACs"],
            theirs["Effective_ACs"],
        )
        assert (ours.effective_accumulates > 0) == (name != names[0])


@pytest.mark.parametrize("spiking", [False, True])
def test_effective_counts_equal_neurobenchs_on_a_convolution(spiking):
    torch.manual_seed(0)
    conv, image = (
        nn.Conv2d(4, 6, 3, padding=2, dilation=2, bias=False),
        torch.randn(1, 4, 9, 9).relu(),
    )
    image = image.sign() if spiking else image
    (ours,), theirs = count(conv, image).values(), neurobench(conv, image)
    assert (ours.effective_macs, ours.effective_accumulates) == (
        theirs["Effective_MACs"],
        theirs["Effective_ACs"],
    )


def test_a_layer_fed_spikes_costs_its_dense_count_times_their_rate():
    # Of 4 neurons over 2 steps, the first fires twice and the second once.
    current = torch.tensor([2.0, 1.5, 0, 0]).expand(2, 4)
    neurons, linear = count(
        nn.Sequential(Neuron(NeuronConfig()), nn.Linear(4, 10)), current
    ).values()
    assert (neurons.neuron_updates, neurons.threshold_updates, neurons.spikes) == (8, 0, 3)
    assert (linear.dense_macs, linear.dense_accumulates) == (0, 80 * 3 / 8)


def test_the_estimate_in_picojoules():
    layer = LayerOperations(
        name="", dense_macs=100, effective_macs=50, dense_accumulates=10, effective_accumulates=8,
        neuron_updates=1, threshold_updates=1,
    )  # fmt: skip
    assert estimate_j([layer]) == pytest.approx(1000e-12 * (460 + 9 + 11))
    assert estimate_j([layer], effective=True) == pytest.approx(1000e-12 * (230 + 7.2 + 11))


def test_a_layer_fed_no_spikes_at_all_costs_nothing():
    assert estimate_j(count(nn.Linear(4, 10), torch.zeros(2, 4)).values()) == 0


def count_foreign(module, inputs, **known):
    counter = OperationCounter()
    with counter.watching(module.eval(), "trunk", foreign=True, **known), torch.no_grad():
        module(inputs)
    return counter.per_frame(1)


def test_a_transformer_counts_as_on_paper():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    layers = count_foreign(nn.TransformerEncoder(layer, 2), torch.randn(1, 256, 32))
    # For 256 tokens: four projections, the scores and their use, and the two feed-forward layers.
    one_layer = 256 * 4 * 32 * 32 + 2 * 256 * 256 * 32 + 256 * 2 * 32 * 64
    assert sum(x.dense_macs for x in layers) == 2 * one_layer
    assert not any(x.uncounted for x in layers)


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "product",
    [
        lambda x: torch.einsum("ab,cb->ac", x, x),
        lambda x: (x[:, None] * x[None]).sum(-1),
        lambda x: nn.functional.conv3d(x.view(6, 5, 1, 1, 1), x.view(6, 5, 1, 1, 1)),
    ],
)
def test_a_product_outside_any_layer_is_counted(product):
    assert sum(x.dense_macs for x in count_foreign(Applied(product), torch.randn(6, 5))) == 180


def test_another_librarys_neuron_has_a_cost_and_a_rate():
    current = torch.tensor([2.0, 1.5, 0, 0]).expand(2, 1, 4)
    layers = count_foreign(nn.Sequential(LIFNode(step_mode="m"), nn.Dropout(), nn.ReLU()), current)
    assert [(x.name, x.neuron_updates, x.spikes) for x in layers] == [("trunk.0", 8, 3)]


def test_work_that_cannot_be_counted_makes_a_lower_bound_and_no_verdict(dots, tmp_path):
    (tmp_path / "waves.py").write_text(
        "import torch\n"
        "class Head(torch.nn.Module):\n"
        "    def __init__(self, settings):\n"
        "        super().__init__()\n"
        "        self.out = torch.nn.Linear(settings.model.width + 3, 3)\n"
        "    def forward(self, x):\n"
        "        return self.out(torch.fft.fft(x).real)\n"
    )
    (tmp_path / "waves.toml").write_text(
        'variants = ["tdc"]\nrows = [{label = "waves", head = "waves:Head"}]\n'
        'claims = [{claim = "c", metric = "estimated_energy_j", comparisons = [["waves", "tdc"]]}]'
    )
    finished = succeed("study", tmp_path / "waves.toml", "--seeds", 2, *tiny_flags(dots, tmp_path))
    text = " ".join(finished.out.split())
    assert (text.count("≥0."), "_fft_r2c is not counted" in text) == (1, True)
    assert "not tested: the estimate for waves is only a lower bound" in text


def test_summed_spikes_cost_what_their_steps_would():
    steps = torch.rand(4, 4, 9, 9).round()
    conv = nn.Conv2d(4, 6, 3, padding=1)
    (apart,), (summed,) = (count(conv, x).values() for x in (steps, steps.sum(0, keepdim=True)))
    assert apart.dense_accumulates == summed.dense_accumulates == pytest.approx(steps.sum() * 54)
    assert apart.effective_accumulates == summed.effective_accumulates


@pytest.mark.parametrize("spiking", [False, True])
def test_memory_traffic_equals_spikingjellys_lemaire_profiler(spiking):
    torch.manual_seed(0)
    convs = [nn.Conv2d(16, n, 3, padding=1, bias=False) for n in (16, 48)]
    image = 2 * torch.randn(1, 16, 20, 20)
    ours = nn.Sequential(Neuron(NeuronConfig()), nn.Flatten(0, 1), convs[1])
    theirs = nn.Sequential(LIFNode(), convs[1])
    if not spiking:
        ours = theirs = nn.Sequential(*convs)
    expected_pj = estimate_lemaire_energy(theirs, image).breakdown_pj["memory_pj"]
    layers = count(ours, image[None] if spiking else image).values()
    assert 1e12 * sum(map(memory_j, layers)) == pytest.approx(expected_pj)


def test_the_memory_estimate_and_its_break_even_in_picojoules():
    # In 8 bits, each of these buffers is 8 KB, where a byte costs 2.5 pJ.
    sizes = {"name": "", "input_size": 8192, "output_size": 8192, "weight_size": 8192, "bits": 8}
    plain = LayerOperations(**sizes, dense_macs=100, input_reads=100, output_writes=10)
    assert memory_estimate_j([plain]) == pytest.approx(1e-9 * (23 + 2.5 * 210))
    neurons = LayerOperations(**sizes, neuron_updates=10, spikes=4)
    fed = LayerOperations(**sizes, dense_accumulates=40, input_reads=4)
    # A spike's 4 bytes cost 2.5 x 4000 / 8192 pJ each, to write and again to read.
    silent_pj, spikes_pj = 10 * (0.26 + 5), 8 * 4 * 2.5 * 4000 / 8192 + 40 * (0.03 + 7.5)
    assert break_even([neurons, fed], 1e-9 * (silent_pj + spikes_pj / 4)) == pytest.approx(0.25)
