import math

import pytest
import torch
from spikingjelly.activation_based import neuron, surrogate

from spgnn_bench.config import NeuronConfig
from spgnn_bench.model.neuron import Neuron


def trace(currents, **config):
    """Drive one neuron of each joint alike; return the first one's spikes and thresholds."""
    current = torch.tensor(currents).view(-1, 1, 1, 1).expand(-1, 1, 18, 1)
    steps = list(Neuron(NeuronConfig(**config)).trace(current))
    return [[step[part][0, 0, 0].item() for step in steps] for part in (0, 1)]


def test_a_neuron_charges_fires_and_starts_again_from_reset():
    # V: 0.75; 1.125, fires; 0.75; 1.125, fires. Without the reset the third step would be 1.31.
    assert trace([1.5] * 4)[0] == [0, 1, 0, 1]


def test_reaching_the_threshold_exactly_fires():
    assert trace([2.0])[0] == [1]


def test_the_leak_and_the_reset_go_towards_v_reset():
    # From -0.5: V = -0.5 + 2.8/2 = 0.9; 0.9 + (-1.4 + 1.7)/2 = 1.05, fires; 0.9 again.
    assert trace([2.8, 1.7, 2.8], v_reset=-0.5)[0] == [0, 1, 0]


def test_equation_3_raises_the_threshold_after_a_spike_and_then_decays_to_zero():
    # V = 1.5 fires, V_th = 0.9 + 0.5. V = 1.3 < 1.4, V_th = 1.26. V = 1.3 fires, V_th = 1.634.
    spikes, thresholds = trace([3.0, 2.6, 1.3, 0.0], threshold="literal")
    assert spikes == [1, 0, 1, 0]
    assert thresholds == pytest.approx([1, 1.4, 1.26, 1.634])
    assert trace([0.0] * 3, threshold="literal")[1] == pytest.approx([1, 0.9, 0.81])


def test_an_anchored_threshold_returns_to_its_start():
    assert trace([3.0, 0, 0, 0], threshold="anchored")[1] == pytest.approx([1, 1.5, 1.45, 1.405])


def test_the_surrogate_gradient():
    current = torch.tensor([[3.0]], requires_grad=True)
    Neuron(NeuronConfig())(current).backward()
    assert current.grad.item() == pytest.approx(0.5 / (1 + (math.pi * 0.5) ** 2))


def test_tau_th_and_each_joints_rho_are_learned():
    layer = Neuron(NeuronConfig(threshold="literal"))
    layer(torch.full((4, 1, 18, 2), 2.5)).sum().backward()
    assert layer.tau_th_logit.grad < 0
    assert (layer.log_rho_J1.grad < 0).flatten().tolist() == [True] * 18


@pytest.mark.parametrize(("tau_m", "v_reset"), [(2.0, 0.0), (3.0, -0.25)])
def test_outputs_and_gradients_equal_spikingjellys(tau_m, v_reset):
    torch.manual_seed(0)
    current = (1 + 2 * torch.randn(12, 3, 18, 5, dtype=torch.float64)).requires_grad_()
    weights = torch.randn_like(current)
    theirs = neuron.LIFNode(
        tau_m,
        v_reset=v_reset,
        surrogate_function=surrogate.ATan(2.0),
        detach_reset=True,
        step_mode="m",
    )(current)
    ours = Neuron(NeuronConfig(tau_m=tau_m, v_reset=v_reset))(current)

    assert 0.1 < ours.mean() < 0.6
    assert torch.equal(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, current, weights) for x in (ours, theirs)))
