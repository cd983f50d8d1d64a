import pytest
import torch

from spgnn_bench.config import resolve
from spgnn_bench.config.variants import load_variant
from spgnn_bench.model.heads.graph import NeighbourMean
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.model.trunks import conv
from spgnn_bench.model.trunks.conv import ConvBody, receptive_field_px
from spgnn_bench.model.trunks.trunk import SoftArgmax
from spgnn_bench.skeleton import INDEX, JOINTS
from tests.pretend_card import CUDA, pretend_card

KINDS = [{}, {"head": "graph"}, {"trunk": "spiking"}, {"trunk": "movepose", "head": "none"}]


def network(variant="tdc", number_format="fp32", **changes):
    """Build a small network whose head and norms are not at their neutral start."""
    torch.manual_seed(0)
    settings = resolve(
        "quick", load_variant(variant).settings, {"width": 8, "crop_px": 32}, changes
    )
    built = PoseNetwork(settings, number_format)
    if built.head:
        torch.nn.init.normal_(built.head.readout.weight, std=0.2)
    for _ in range(20):
        built(crops(4, settings.data.clip_frames))
    return built.eval()


def crops(clips=2, frames=4):
    return torch.randint(0, 256, (clips, frames, 32, 32, 3), dtype=torch.uint8)


# Two strides of 2 see 7 px. Each later layer adds 8 px for each unit of dilation.
@pytest.mark.parametrize(
    ("variant", "field_px"),
    [("tdc", 7 + 72), ("dilated", 7 + 32 + 80), ("rfm", 119 + 48), ("spgnn", 167), ("full", 167)],
)
def test_receptive_field_measured_from_gradients(variant, field_px):
    config = resolve("quick", load_variant(variant).settings, {"width": 4}).model
    body = ConvBody(config).double().eval()
    for layer in body:
        torch.nn.init.constant_(layer.conv.weight, 0.1)
    image = torch.ones(1, 3, 256, 256, dtype=torch.float64, requires_grad=True)
    body(image)[0, 0, 32, 32].backward()

    columns = image.grad.abs().sum(dim=(0, 1, 2)).nonzero()
    assert columns.max() - columns.min() + 1 == field_px == receptive_field_px(config)


def test_the_variants_have_the_papers_layers():
    body = network("full").trunk.body
    assert [layer.conv.dilation[0] for layer in body] == [1] * 6 + [2] * 5 + [1, 2, 3]
    assert [type(layer.activation).__name__ for layer in body] == ["ReLU"] * 11 + ["Elu"] * 3


@pytest.mark.parametrize("variant", ["spgnn", "full"])
def test_only_0_and_1_pass_between_graph_layers(variant):
    built, seen = network(variant), []
    head = built.head
    for module in (*head.layers[1:], head.layers[1].own, head.layers[2].neighbours, head.readout):
        module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].unique().tolist()))
    built(crops())
    assert seen == [[0, 1]] * 5


def test_only_spikes_reach_the_spiking_trunks_later_convolutions():
    built, seen = network("full", trunk="spiking"), []
    for layer in built.trunk.body.layers:
        layer.conv.register_forward_pre_hook(lambda _, x: seen.append(x[0].unique().tolist()))
    built(crops())
    assert seen == [[0, 1]] * 12


@pytest.mark.parametrize("changes", KINDS[:3])
@pytest.mark.parametrize("frames", [2, 4, 8])
def test_a_frame_depends_on_the_past_of_its_own_clip_only(changes, frames):
    built, clips = network(**changes, clip_frames=frames), crops(2, frames)
    before = built(clips).pose_BTJ3

    def after_changing(frame):
        changed = clips.clone()
        changed[0, frame] = 255 - changed[0, frame]
        return built(changed).pose_BTJ3

    assert torch.equal(after_changing(-1)[0, :-1], before[0, :-1])
    assert torch.equal(after_changing(0)[1], before[1])
    reached = -1 if not changes else 1
    assert not torch.equal(after_changing(0)[0, reached], before[0, reached])


@pytest.mark.parametrize("variant", ["rfm", "full"])
@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_heads_gradient_reaches_its_trunk_only_end_to_end(variant, end_to_end):
    built = network(variant, end_to_end=end_to_end)
    output = built(crops())
    (output.pose_BTJ3 - output.trunk_pose_BTJ3).sum().backward()
    assert bool(built.trunk.body[0].conv.weight.grad.any()) == end_to_end
    assert all(parameter.grad is not None for parameter in built.head.parameters())


def test_a_joint_hears_only_its_neighbours():
    spikes = torch.zeros(18, 1)
    spikes[INDEX["left_elbow"]] = 1
    heard = NeighbourMean()(spikes).flatten().tolist()
    assert {JOINTS[j]: x for j, x in enumerate(heard) if x} == {
        "left_shoulder": 0.5,
        "left_wrist": 1,
    }


def test_soft_argmax_gives_the_middle_of_a_cell():
    logits = torch.full((1, 1, 4, 4), -50.0)
    logits[0, 0, 0, 2] = 50
    assert SoftArgmax(1)(logits.flatten(2))[2].flatten().tolist() == pytest.approx([0.25, -0.75])


def test_a_sharpened_heatmap_goes_towards_its_higher_peak():
    # Chances of 2/3 at x = -0.5 and 1/3 at x = 0.5 become 8/9 and 1/9 when they are cubed.
    logits = torch.tensor([[[2.0, 1.0, 0.0, 0.0]]]).log()
    assert SoftArgmax(1)(logits)[2][0, 0, 0] == pytest.approx(-1 / 6)
    assert SoftArgmax(3)(logits)[2][0, 0, 0] == pytest.approx(-7 / 18)


@pytest.mark.parametrize("changes", [KINDS[0], KINDS[3]])
def test_folded_norms_and_bf16_agree_with_the_plain_network(changes):
    clips, plain = crops(), network(**changes)
    expected = plain(clips).pose_BTJ3
    torch.testing.assert_close(plain.for_inference()(clips).pose_BTJ3, expected, atol=1e-4, rtol=0)

    fast = network(number_format="bf16", **changes)
    fast.load_state_dict(plain.state_dict())
    found = fast.for_inference()(clips).pose_BTJ3
    torch.testing.assert_close(found[..., :2], expected[..., :2], atol=0.02, rtol=0)


def test_the_graph_head_launches_few_kernels():
    head = network("full").for_inference().head
    with pretend_card() as log, torch.inference_mode():
        head, descriptors = head.to(CUDA), torch.zeros(2, 8, 18, 11, device=CUDA)
        log.launches = 0
        head(descriptors)
    # Five for each of 16 steps in three layers, and at most 20 a layer besides.
    assert log.launches <= 3 * (5 * 16 + 20)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_elu_matches_torch_in_value_and_gradient_without_its_kernel(dtype):
    x = torch.linspace(-20, 20, 4001).to(dtype).requires_grad_()
    expected = torch.nn.functional.elu(x.clone(), inplace=True)
    (expected_gradient,) = torch.autograd.grad(expected.sum(), x)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = conv.Elu()(x.clone())
        (actual_gradient,) = torch.autograd.grad(actual.sum(), x)

    torch.testing.assert_close(actual, expected, atol=2e-7, rtol=0)
    torch.testing.assert_close(actual_gradient, expected_gradient, atol=2e-7, rtol=0)
    operators = {event.name for event in profile.events()}
    assert "aten::exp2_" in operators
    assert not operators & {"aten::elu", "aten::elu_", "aten::expm1"}
