import pytest
import torch
from torch import nn

from spgnn_bench.config import resolve
from spgnn_bench.model.network import PoseNetwork
from spgnn_bench.predict.trained import Trained, View
from spgnn_bench.runtime.predictor import Predictor
from tests.scenes import picture, poses
from tests.test_network import crops, network

HEADS = [
    {"head": "temporal"},
    {"head": "none"},
    {"head": "hold"},
    {"head": "graph", "neuron": "relu"},
    *({"head": "graph", "threshold": kind} for kind in ("fixed", "literal", "anchored")),
]


def predictor(**changes):
    return Predictor(network(**changes).for_inference(), resolve("quick", changes))


TRUNKS = [{"trunk": name} for name in ("conv", "spiking", "movepose")]


@pytest.mark.parametrize("trunk", [*TRUNKS, {"trunk": "spiking", "trunk_steps": 1}], ids=str)
@pytest.mark.parametrize("head", HEADS, ids=lambda head: "-".join(head.values()))
def test_frame_by_frame_equals_the_whole_window(trunk, head):
    run, clips = predictor(clip_frames=8, **trunk, **head), crops(2, 8)
    whole = run(clips)
    for sizes in ([1] * 8, [3, 1, 4]):
        state = {}
        pieces = [run(piece, state) for piece in clips.split(sizes, dim=1)]
        torch.testing.assert_close(torch.cat(pieces, dim=1), whole, atol=1e-5, rtol=1e-4)
    forgetful = torch.cat([run(frame) for frame in clips.split(1, dim=1)], dim=1)
    remembers = "trunk_steps" in trunk or head["head"] == "temporal" or "threshold" in head
    if head["head"] != "hold":  # Untrained, it may trust every frame.
        assert torch.allclose(forgetful, whole, atol=1e-5, rtol=1e-4) != remembers


def test_a_plug_in_gets_whole_windows_and_no_state():
    lengths = []

    class Head(nn.Module):
        def forward(self, descriptors):
            lengths.append(descriptors.shape[1])
            return descriptors[..., :3]

    built = PoseNetwork(resolve("quick", {"width": 8}))
    built.head = Head()
    run = Predictor(built.for_inference(), resolve("quick", {"head": "mine:Head"}))
    assert (run(crops(2, 1)).shape, lengths) == ((2, 1, 18, 3), [4])
    with pytest.raises(ValueError, match="whole windows"):
        run(crops(2, 1), {})


def test_rival_views_do_not_affect_each_other_through_a_spiking_trunk():
    class Run:
        settings = resolve("quick", {"crop_px": 32})

    trained = Trained("", Run, predictor(trunk="spiking", trunk_steps=1), torch.device("cpu"))
    shots = [(picture(poses(1)[0]), View(x, 60, 100)) for x in (40, 60, 80, 100)]
    alone = [trained.glances([shot])[0] for shot in shots]
    for together, expected in zip(trained.glances(shots), alone, strict=True):
        assert together == pytest.approx(expected, abs=1e-3)
